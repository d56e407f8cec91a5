"""How threads share a job, as LLVM IR beside the launcher's.

A job is one kernel over a list of tasks. Each thread has a share of them, the same from job to job, so that a loop's
data stays in its cache. One that is free goes on to the others' shares, so a worker that wakes late or is kept off its
core by BLAS delays nothing. Between jobs a worker spins for a moment and then sleeps.
The lowest bit of `door` says that a job may have tasks left, and the others count the workers in it. The first thread
to find none closes it, and the job has ended once it is 0.
One caller at a time owns the pool; any other runs its tasks alone, with the same results.
"""

TEXT = """
declare i64 @llvm.smin.i64(i64, i64)
declare void @llvm.x86.sse2.pause()

; Runs what is left of the current job, starting with the share of thread `%own`.
define internal void @drain(i64 %own) nounwind {{
entry:
  %job = load ptr, ptr {job}
  %pointers = load ptr, ptr {pointers}
  %watch = load ptr, ptr {watch}
  %threads = load i64, ptr {threads}
  %last = add i64 %own, %threads
  br label %share
share:
  %turn = phi i64 [%own, %entry], [%next.turn, %spent]
  %thread = urem i64 %turn, %threads
  %cursor = getelementptr [8 x i64], ptr {cursors}, i64 %thread
  %end.at = getelementptr i64, ptr %cursor, i64 1
  br label %claim
claim:
  %task = atomicrmw add ptr %cursor, i64 1 monotonic
  %end = load i64, ptr %end.at
  %exists = icmp slt i64 %task, %end
  br i1 %exists, label %run, label %spent
run:
  call void @run_task(ptr %job, ptr %pointers, ptr %watch, i64 %task)
  br label %claim
spent:
  %next.turn = add i64 %turn, 1
  %more = icmp slt i64 %next.turn, %last
  br i1 %more, label %share, label %done
done:
  ret void
}}

; One turn of a wait. Now and then it offers the core to other threads, and says so.
define internal i1 @relax(i64 %turns) nounwind {{
entry:
  {pause}
  %phase = urem i64 %turns, {turns_per_yield}
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %yield, label %end
yield:
  call void {give_way}()
  br label %end
end:
  ret i1 %due
}}

define void @work(ptr %asleep) nounwind {{
entry:
  %lock.at = getelementptr i64, ptr %asleep, i64 1
  %lock = load ptr, ptr %lock.at
  %place = ptrtoint ptr %asleep to i64
  %first = ptrtoint ptr {workers} to i64
  %distance = sub i64 %place, %first
  %worker = lshr i64 %distance, 4
  %own = add i64 %worker, 1
  br label %look
look:
  %idle = phi i64 [1, %entry], [1, %help], [%idle, %enter], [%longer, %wait], [1, %sleep]
  %door = load atomic i64, ptr {door} monotonic, align 8
  %open = trunc i64 %door to i1
  br i1 %open, label %enter, label %wait
enter:
  %entered = add i64 %door, 2
  %pair = cmpxchg ptr {door}, i64 %door, i64 %entered acquire monotonic
  %inside = extractvalue {{i64, i1}} %pair, 1
  br i1 %inside, label %help, label %look
help:
  call void @drain(i64 %own)
  %closed = atomicrmw and ptr {door}, i64 -2 monotonic
  %left = atomicrmw sub ptr {door}, i64 2 release
  br label %look
wait:
  %yielded = call i1 @relax(i64 %idle)
  %longer = add i64 %idle, 1
  %tired = icmp sgt i64 %longer, {patience}
  br i1 %tired, label %sleep, label %look
sleep:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %woken = call i32 {acquire}(ptr %lock, i32 1)
  br label %look
}}

define internal void @share(ptr %job, ptr %pointers, ptr %watch, i64 %tasks, i64 %count) nounwind {{
entry:
  store ptr %job, ptr {job}
  store ptr %pointers, ptr {pointers}
  store ptr %watch, ptr {watch}
  %everyone = add i64 %count, 1
  %threads = call i64 @llvm.smin.i64(i64 %everyone, i64 %tasks)
  store i64 %threads, ptr {threads}
  br label %divide
divide:
  %thread = phi i64 [0, %entry], [%next.thread, %divide]
  %start = phi i64 [0, %entry], [%stop, %divide]
  %next.thread = add i64 %thread, 1
  %scaled = mul i64 %next.thread, %tasks
  %stop = udiv i64 %scaled, %threads
  %cursor = getelementptr [8 x i64], ptr {cursors}, i64 %thread
  store i64 %start, ptr %cursor
  %stop.at = getelementptr i64, ptr %cursor, i64 1
  store i64 %stop, ptr %stop.at
  %others = icmp slt i64 %next.thread, %threads
  br i1 %others, label %divide, label %offer
offer:
  store atomic i64 1, ptr {door} seq_cst, align 8
  br label %next
next:
  %worker = phi i64 [0, %offer], [%following, %woken]
  %asleep = getelementptr [2 x i64], ptr {workers}, i64 %worker
  %was = load atomic i64, ptr %asleep seq_cst, align 8
  %sleeps = icmp ne i64 %was, 0
  br i1 %sleeps, label %wake, label %woken
wake:
  store atomic i64 0, ptr %asleep monotonic, align 8
  %lock.at = getelementptr i64, ptr %asleep, i64 1
  %lock = load ptr, ptr %lock.at
  call void {release}(ptr %lock)
  br label %woken
woken:
  %following = add i64 %worker, 1
  %exists = icmp slt i64 %following, %count
  %busy = add i64 %following, 1
  %needed = icmp slt i64 %busy, %tasks
  %more = and i1 %exists, %needed
  br i1 %more, label %next, label %take
take:
  call void @drain(i64 0)
  %closed = atomicrmw and ptr {door}, i64 -2 monotonic
  br label %check
check:
  %turns = phi i64 [1, %take], [%longer, %wait], [%longer, %listen]
  %helpers = load atomic i64, ptr {door} acquire, align 8
  %done = icmp eq i64 %helpers, 0
  br i1 %done, label %end, label %wait
wait:
  %longer = add i64 %turns, 1
  %yielded = call i1 @relax(i64 %turns)
  br i1 %yielded, label %listen, label %check
listen:
  %stopped = call i1 @poll(ptr %watch)
  br label %check
end:
  store atomic i64 0, ptr {owned} release, align 8
  ret void
}}
"""
