// The threads of a block, as fibers that take turns from barrier to barrier. OS threads would cost 30 ms a block.
// A context only starts a fiber: to switch by one makes a system call.
#include <ucontext.h>

namespace {

constexpr int MOST = 1024, STACK = 1 << 16;
typedef void* Place[5];

Place scheduler;
enum Stop { END, BLOCK, WARP };  // what a fiber has come to
struct { Place place; bool started; Stop stop; } fibers[MOST];
alignas(64) char stacks[MOST][STACK + 320];  // the odd size keeps their tops apart in the cache
int current;
void (*body)();

[[gnu::noinline]] void jump(Place to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void suspend(Stop stop) {
  fibers[current].stop = stop;
  if (!__builtin_setjmp(fibers[current].place)) jump(scheduler);
}

void serve() {
  for (;;) body(), suspend(END);
}

[[gnu::noinline]] void start() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[current], 0, sizeof stacks[current]};
  makecontext(&context, serve, 0);
  fibers[current].started = true;
  setcontext(&context);
}

[[gnu::noinline]] void resume() {
  if (!__builtin_setjmp(scheduler)) fibers[current].started ? jump(fibers[current].place) : start();
}

// Run a warp up to its next barrier with the whole block. Gives how many of its threads wait there.
int run_warp(int first, int count, void (*enter)(int), bool backwards) {
  for (;;) {
    int stopped[3] = {};
    for (int turn = 0; turn < count; ++turn) {
      enter(current = first + (backwards ? count - 1 - turn : turn));
      resume();
      ++stopped[fibers[current].stop];
    }
    if (stopped[WARP] != count) return stopped[WARP] ? -MOST : stopped[BLOCK];
  }
}

// False if some threads end while others wait at a barrier.
bool run(int count, void (*thread)(), void (*enter)(int), bool backwards) {
  body = thread;
  for (const int warps = (count + 31) / 32;;) {
    int waiting = 0;
    for (int turn = 0; turn < warps; ++turn) {
      const int first = 32 * (backwards ? warps - 1 - turn : turn);
      waiting += run_warp(first, count - first < 32 ? count - first : 32, enter, backwards);
    }
    if (waiting == count) continue;
    for (int index = 0; waiting && index < count; ++index) fibers[index].started = false;
    return !waiting;
  }
}

}  // namespace

extern "C" {
struct Fibers { decltype(run)* run_block; void (*barrier)(), (*warp_barrier)(); };
Fibers shim_fibers = {run, [] { suspend(BLOCK); }, [] { suspend(WARP); }};
}
