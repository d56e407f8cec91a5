"""Finds by trial whether a native loop with short steps is faster on one thread, as LLVM IR beside the launcher's.

Cores that share no cache can take longer to pass a step's data than to compute it, and a virtual machine moves its
cores about. So each round of steps starts with some on all threads and a few on one, and goes on in the way that had
the quickest step. No result depends on the choice.
"""

# The steps so far, the time at which the last one began, and the quickest step on all threads and on one.
PACE_WORDS = 4

_ROUND = 1024
_SHARED_TRIAL = 48  # long enough for workers to wake
_TRIALS = _SHARED_TRIAL + 8
_LONG_STEP = 200_000  # nanoseconds; one thread is not tried beyond it

TEXT = f"""
declare i64 @llvm.umin.i64(i64, i64)

define i1 @steps_alone(ptr %pace) nounwind {{{{
entry:
  %time = alloca [2 x i64]
  %began.at = getelementptr i64, ptr %pace, i64 1
  %shared.at = getelementptr i64, ptr %pace, i64 2
  %alone.at = getelementptr i64, ptr %pace, i64 3
  %steps = load i64, ptr %pace
  %more = add i64 %steps, 1
  store i64 %more, ptr %pace
  %step = urem i64 %steps, {_ROUND}
  %is.timed = icmp ule i64 %step, {_TRIALS}
  br i1 %is.timed, label %measure, label %choose
measure:
  %base = call i32 {{get_time}}(ptr %time, i32 1)
  %nanoseconds.at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %nanoseconds = load i32, ptr %nanoseconds.at
  %whole = mul i64 %seconds, 1000000000
  %fraction = zext i32 %nanoseconds to i64
  %now = add i64 %whole, %fraction
  %began = load i64, ptr %began.at
  store i64 %now, ptr %began.at
  %taken = sub i64 %now, %began
  %was.shared = icmp ule i64 %step, {_SHARED_TRIAL}
  %best.at = select i1 %was.shared, ptr %shared.at, ptr %alone.at
  %best = load i64, ptr %best.at
  %better = call i64 @llvm.umin.i64(i64 %best, i64 %taken)
  store i64 %better, ptr %best.at
  %is.first = icmp eq i64 %step, 0
  br i1 %is.first, label %forget, label %choose
forget:
  store i64 -1, ptr %shared.at
  store i64 -1, ptr %alone.at
  br label %choose
choose:
  %shared = load i64, ptr %shared.at
  %alone = load i64, ptr %alone.at
  ; Shared steps vary more, so their quickest flatters them.
  %margin = lshr i64 %shared, 3
  %usual = add i64 %shared, %margin
  %wins = icmp ult i64 %alone, %usual
  %is.trial = icmp ult i64 %step, {_TRIALS}
  %is.wanted = or i1 %wins, %is.trial
  %is.short = icmp ult i64 %shared, {_LONG_STEP}
  %is.due = icmp uge i64 %step, {_SHARED_TRIAL}
  %is.allowed = and i1 %is.short, %is.due
  %answer = and i1 %is.allowed, %is.wanted
  ret i1 %answer
}}}}
"""
