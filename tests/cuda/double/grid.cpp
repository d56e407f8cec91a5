// Runs a kernel's threads on the host. Those that wait for each other are coroutines.
//
// Blocks, warps and lanes run last to first, and a warp runs as far ahead as barriers let it, so that a kernel that
// relies on an order, or lacks a barrier, goes wrong.
#include <setjmp.h>
#include <ucontext.h>

typedef void (*Kernel)(void** arguments, int block, int thread);
enum { WARP = 32, MAX_THREADS = 1024, STACK = 1 << 18 };
enum Stop { FINISHED, SHUFFLE, BARRIER };

static struct Thread {
  jmp_buf start, resume;
  bool exists;
  Stop stop;
  int site, offered, lane, received;  // `site` tells apart the shuffles and barriers of a kernel
} threads[MAX_THREADS], *running;

static jmp_buf scheduler;
static Kernel kernel;
static void** arguments;
static int block;

static void stop_at(Stop stop, int site) {
  running->stop = stop, running->site = site;
  if (!_setjmp(running->resume)) _longjmp(scheduler, 1);
}

static void life() {
  _setjmp(running->start);
  kernel(arguments, block, running - threads);
  stop_at(FINISHED, 0);
}

// A context only gives a thread its stack. Switching contexts would cost a system call, which a jump does not.
static void advance(Thread* thread) {
  running = thread;
  if (_setjmp(scheduler)) return;
  if (thread->exists) _longjmp(thread->stop == FINISHED ? thread->start : thread->resume, 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = malloc(STACK), context.uc_stack.ss_size = STACK;
  makecontext(&context, life, 0);
  thread->exists = true;
  setcontext(&context);
}

static bool agree(Thread* first, int count) {
  for (Thread* each = first; each < first + count; each++)
    if (each->stop != first->stop || each->site != first->site) return false;
  return true;
}

static bool run_warp(Thread* lanes) {
  do {
    for (int lane = WARP; lane--;) advance(lanes + lane);
    if (!agree(lanes, WARP)) return false;
    for (int lane = WARP; lane--;) lanes[lane].received = lanes[lanes[lane].lane].offered;
  } while (lanes->stop == SHUFFLE);
  return true;
}

static bool run_block(int size) {
  for (int at = size; at--;) threads[at].stop = FINISHED;
  do {
    for (int warp = size / WARP; warp--;)
      if (!run_warp(threads + warp * WARP)) return false;
    if (!agree(threads, size)) return false;
  } while (threads->stop == BARRIER);
  return true;
}

extern "C" int shuffle(int site, int value, int lane) {
  running->offered = value, running->lane = lane & (WARP - 1);
  stop_at(SHUFFLE, site);
  return running->received;
}

extern "C" void barrier(int site) { stop_at(BARRIER, site); }

// False if some thread did not come to a shuffle or a barrier at which others waited.
extern "C" bool run_grid(Kernel function, void** given, int blocks, int size, bool cooperates) {
  kernel = function, arguments = given;
  for (block = blocks; block--;) {
    if (cooperates && !run_block(size)) return false;
    for (int thread = cooperates ? 0 : size; thread--;) kernel(arguments, block, thread);
  }
  return true;
}
