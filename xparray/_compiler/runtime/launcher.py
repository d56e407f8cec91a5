"""The launcher, as LLVM IR. `threads` fills in the addresses and the constants.

A table is the number of operands and of jobs, and then for each job its kernel, params, bounds, words per task, number
of tasks, whether it is threaded, and whether it may be stopped.

Kernels spill registers and keep rows on the stack, so a launch borrows a large one, however small its thread's is.

While a job that may be stopped runs, the main thread runs Python's signal handlers about fifteen times a second. It
does so in `@poll`, which is called before each task, and from within a long one. If a handler raises, every thread
drops the rest of its work. They share this through the launch's watch.
"""

JOB_WORDS = 7
KERNEL_ARGUMENTS = "ptr %operands, ptr %params, ptr %bounds, ptr %watch"

TEXT = """
; `@poll`, for kernels to call; whether the launch has stopped; whether the job may; the caller's Python thread state;
; the caller's own stack pointer; the table; and the tuple of arrays.
%Watch = type {{ptr, i64, i64, ptr, ptr, ptr, ptr}}

declare ptr @llvm.stacksave.p0()
declare void @llvm.stackrestore.p0(ptr)

; Calls `%function(%watch)` with the stack pointer at `%top`, unless that is null. `%left` gets the one that it left.
define internal void @on_stack(ptr %top, ptr %left, ptr %function, ptr %watch) noinline "frame-pointer"="all" {{
  %own = call ptr @llvm.stacksave.p0()
  %stays = icmp eq ptr %top, null
  %kept = select i1 %stays, ptr null, ptr %own
  store ptr %kept, ptr %left
  %next = select i1 %stays, ptr %own, ptr %top
  call void @llvm.stackrestore.p0(ptr %next)
  call void %function(ptr %watch)
  call void @llvm.stackrestore.p0(ptr %own)
  ret void
}}

; An exception stays set, and ctypes raises it once the launch has returned.
define internal void @run_handlers(ptr %watch) nounwind {{
entry:
  %state.at = getelementptr %Watch, ptr %watch, i32 0, i32 3
  %state = load ptr, ptr %state.at
  %forks = load i64, ptr {forks}
  call void {take_gil}(ptr %state)
  %status = call i32 {check_signals}()
  %raised = icmp ne i32 %status, 0
  br i1 %raised, label %stop, label %returned
returned:
  %forks.now = load i64, ptr {forks}
  %is.child = icmp ne i64 %forks.now, %forks
  br i1 %is.child, label %orphaned, label %end
orphaned:
  call void {raise_error}(ptr {error_type}, ptr {fork_message})
  br label %stop
stop:
  %stopped.at = getelementptr %Watch, ptr %watch, i32 0, i32 1
  store atomic i64 1, ptr %stopped.at monotonic, align 8
  br label %end
end:
  %same = call ptr {drop_gil}()
  ret void
}}

; Whether the launch has stopped.
define internal i1 @poll(ptr %watch) nounwind {{
entry:
  %time = alloca [2 x i64]
  %left = alloca ptr
  %may.at = getelementptr %Watch, ptr %watch, i32 0, i32 2
  %may = load i64, ptr %may.at
  %must.finish = icmp eq i64 %may, 0
  br i1 %must.finish, label %no, label %who
who:
  %stopped.at = getelementptr %Watch, ptr %watch, i32 0, i32 1
  %before = load atomic i64, ptr %stopped.at monotonic, align 8
  %running = icmp eq i64 %before, 0
  %thread = call {thread_type} {thread_id}()
  %main = load {thread_type}, ptr {main_thread}
  %is.main = icmp eq {thread_type} %thread, %main
  %listens = and i1 %running, %is.main
  br i1 %listens, label %when, label %answer
when:
  %base = call i32 {get_time}(ptr %time, i32 1)
  %seconds = load i64, ptr %time
  %nanoseconds.at = getelementptr i64, ptr %time, i64 1
  %nanoseconds = load i32, ptr %nanoseconds.at
  %sixteenths = lshr i32 %nanoseconds, 26
  %fraction = zext i32 %sixteenths to i64
  %whole = shl i64 %seconds, 4
  %tick = or i64 %whole, %fraction
  %last = load i64, ptr {last_tick}
  %due = icmp ne i64 %tick, %last
  br i1 %due, label %handle, label %answer
handle:
  store i64 %tick, ptr {last_tick}
  %own.at = getelementptr %Watch, ptr %watch, i32 0, i32 4
  %own = load ptr, ptr %own.at
  call void @on_stack(ptr %own, ptr %left, ptr @run_handlers, ptr %watch)
  br label %answer
answer:
  %after = load atomic i64, ptr %stopped.at monotonic, align 8
  %stopped = icmp ne i64 %after, 0
  ret i1 %stopped
no:
  ret i1 false
}}

define internal void @run_task(ptr %job, ptr %pointers, ptr %watch, i64 %task) nounwind {{
entry:
  %stopped = call i1 @poll(ptr %watch)
  br i1 %stopped, label %end, label %run
run:
  %kernel = load ptr, ptr %job
  %params.at = getelementptr i64, ptr %job, i64 1
  %params = load ptr, ptr %params.at
  %bounds.at = getelementptr i64, ptr %job, i64 2
  %all = load ptr, ptr %bounds.at
  %words.at = getelementptr i64, ptr %job, i64 3
  %words = load i64, ptr %words.at
  %skip = mul i64 %words, %task
  %bounds = getelementptr i64, ptr %all, i64 %skip
  call void %kernel(ptr %pointers, ptr %params, ptr %bounds, ptr %watch)
  br label %end
end:
  ret void
}}

; A native loop calls this too, for each of its kernels that has several tasks.
define void @run_job(ptr %job, ptr %pointers, ptr %watch, i1 %stays.alone) nounwind {{
start:
  %may.at = getelementptr %Watch, ptr %watch, i32 0, i32 2
  %tasks.at = getelementptr i64, ptr %job, i64 4
  %tasks = load i64, ptr %tasks.at
  %threaded.at = getelementptr i64, ptr %job, i64 5
  %threaded = load i64, ptr %threaded.at
  %stoppable.at = getelementptr i64, ptr %job, i64 6
  %stoppable = load i64, ptr %stoppable.at
  %outer = load i64, ptr %may.at
  store i64 %stoppable, ptr %may.at
  %count = load atomic i64, ptr {count} acquire, align 8
  %helpers = mul i64 %count, %threaded
  %has.helpers = icmp sgt i64 %helpers, 0
  %worthwhile = select i1 %stays.alone, i1 false, i1 %has.helpers
  br i1 %worthwhile, label %ask, label %alone
ask:
  %taken = atomicrmw xchg ptr {owned}, i64 1 acquire
  %ours = icmp eq i64 %taken, 0
  br i1 %ours, label %together, label %alone
together:
  call void @share(ptr %job, ptr %pointers, ptr %watch, i64 %tasks, i64 %count)
  br label %finish
alone:
  %task = phi i64 [0, %start], [0, %ask], [%next.task, %alone]
  call void @run_task(ptr %job, ptr %pointers, ptr %watch, i64 %task)
  %next.task = add i64 %task, 1
  %more.tasks = icmp slt i64 %next.task, %tasks
  br i1 %more.tasks, label %alone, label %finish
finish:
  store i64 %outer, ptr %may.at
  ret void
}}

; The first field of a NumPy array after the object header is the data pointer.
define internal void @run_jobs(ptr %watch) nounwind {{
entry:
  %stopped.at = getelementptr %Watch, ptr %watch, i32 0, i32 1
  %table.at = getelementptr %Watch, ptr %watch, i32 0, i32 5
  %table = load ptr, ptr %table.at
  %arrays.at = getelementptr %Watch, ptr %watch, i32 0, i32 6
  %arrays = load ptr, ptr %arrays.at
  %operands = load i64, ptr %table
  %jobs.at = getelementptr i64, ptr %table, i64 1
  %jobs = load i64, ptr %jobs.at
  %first = getelementptr i64, ptr %table, i64 2
  %pointers = alloca ptr, i64 %operands
  %items = getelementptr i8, ptr %arrays, i64 {tuple_items}
  br label %unpack
unpack:
  %operand = phi i64 [0, %entry], [%next.operand, %unpack]
  %array.at = getelementptr ptr, ptr %items, i64 %operand
  %array = load ptr, ptr %array.at
  %data.at = getelementptr i8, ptr %array, i64 {array_data}
  %data = load ptr, ptr %data.at
  %pointer = getelementptr ptr, ptr %pointers, i64 %operand
  store ptr %data, ptr %pointer
  %next.operand = add i64 %operand, 1
  %more.operands = icmp slt i64 %next.operand, %operands
  br i1 %more.operands, label %unpack, label %start
start:
  %number = phi i64 [0, %unpack], [%next.number, %start]
  %job = getelementptr [{job_words} x i64], ptr %first, i64 %number
  call void @run_job(ptr %job, ptr %pointers, ptr %watch, i1 false)
  %next.number = add i64 %number, 1
  %more.jobs = icmp slt i64 %next.number, %jobs
  %stopped = load i64, ptr %stopped.at
  %running = icmp eq i64 %stopped, 0
  %again = and i1 %more.jobs, %running
  br i1 %again, label %start, label %end
end:
  ret void
}}

; Called with the GIL. A slot of `stacks` holds a free stack, null until one is needed, or 1 while it is lent.
define void @launch(ptr %table, ptr %arrays) nounwind {{
entry:
  %watch = alloca %Watch
  %state = call ptr {drop_gil}()
  %blank = insertvalue %Watch {{ptr @poll, i64 0, i64 0, ptr null, ptr null, ptr null, ptr null}}, ptr %state, 3
  %with.table = insertvalue %Watch %blank, ptr %table, 5
  %filled = insertvalue %Watch %with.table, ptr %arrays, 6
  store %Watch %filled, ptr %watch
  br label %look
look:
  %tries = phi i64 [0, %entry], [%more.tries, %look]
  %position = urem i64 %tries, {stack_count}
  %slot = getelementptr i64, ptr {stacks}, i64 %position
  %found = atomicrmw xchg ptr %slot, i64 1 acquire
  %more.tries = add i64 %tries, 1
  switch i64 %found, label %run [i64 0, label %make i64 1, label %look]
make:
  %made = call i64 {allocate}(i64 {stack_bytes})
  br label %run
run:
  %stack = phi i64 [%found, %look], [%made, %make]
  %end = add i64 %stack, {stack_bytes}
  %aligned = and i64 %end, -64
  %exists = icmp ne i64 %stack, 0
  %switches = and i1 %exists, {switches_stacks}
  %address = select i1 %switches, i64 %aligned, i64 0
  %top = inttoptr i64 %address to ptr
  %own.at = getelementptr %Watch, ptr %watch, i32 0, i32 4
  call void @on_stack(ptr %top, ptr %own.at, ptr @run_jobs, ptr %watch)
  store atomic i64 %stack, ptr %slot release, align 8
  call void {take_gil}(ptr %state)
  ret void
}}
"""
