"""How a native loop makes a library call, as LLVM IR beside the launcher's."""

TEXT = """
; An exception stays set, and ctypes raises it once the launch has returned.
define internal void @run_detour(ptr %detour) nounwind {{
  %pair = load [2 x ptr], ptr %detour
  %state = extractvalue [2 x ptr] %pair, 0
  %function = extractvalue [2 x ptr] %pair, 1
  call void {take_gil}(ptr %state)
  %result = call ptr {call_python}(ptr %function)
  store ptr %result, ptr %detour
  call void {forget}(ptr %result)
  %same = call ptr {drop_gil}()
  ret void
}}

; Calls a Python function on the thread's own stack, and says whether it raised.
define i1 @detour(ptr %function, ptr %watch) nounwind {{
  %detour = alloca [2 x ptr]
  %left = alloca ptr
  %fields = load %Watch, ptr %watch
  %state = extractvalue %Watch %fields, 3
  %own = extractvalue %Watch %fields, 4
  %with.state = insertvalue [2 x ptr] poison, ptr %state, 0
  %pair = insertvalue [2 x ptr] %with.state, ptr %function, 1
  store [2 x ptr] %pair, ptr %detour
  call void @on_stack(ptr %own, ptr %left, ptr @run_detour, ptr %detour)
  %result = load ptr, ptr %detour
  %raised = icmp eq ptr %result, null
  ret i1 %raised
}}
"""
