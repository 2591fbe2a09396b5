// Carries out AMX's instructions when a processor without them traps, so that the real machine code can be run.
// It follows Intel's manual, and ends the process at anything that the manual says would fault.
#define _GNU_SOURCE
#include <math.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

static __thread __attribute__((tls_model("initial-exec"))) struct State {
  struct { uint8_t palette, start_row, reserved[14]; uint16_t bytes[16]; uint8_t rows[16]; } shape;
  union { float sums[16]; uint16_t halves[32]; } tiles[8][16];
}* own;
static struct State states[64];
static int threads;
long products, configured;

enum { NONE, F3 = 2, F2 };  // VEX's prefixes
static const int REGISTERS[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};

static void require(int holds) { if (!holds) abort(); }

static float widened(uint16_t half) {
  const union { uint32_t bits; float value; } wide = {(uint32_t)half << 16};
  return wide.value;
}

static void configure(const void* from) {
  __atomic_add_fetch(&configured, !own->shape.palette, __ATOMIC_RELAXED);
  memset(own, 0, sizeof *own);
  memcpy(&own->shape, from, 64);
  require(own->shape.palette == 1 && !own->shape.start_row);
  for (int at = 0; at < 14; ++at) require(!own->shape.reserved[at]);
  for (int tile = 0; tile < 16; ++tile)
    require(own->shape.bytes[tile] <= (tile < 8) * 64 && own->shape.rows[tile] <= (tile < 8) * 16);
}

static void multiply(int sums, int a, int b) {
  const uint16_t* bytes = own->shape.bytes;
  const uint8_t* rows = own->shape.rows;
  require(sums != a && sums != b && a != b && rows[a] && rows[b]);
  require(rows[sums] == rows[a] && bytes[a] == 4 * rows[b] && bytes[sums] == bytes[b]);
  for (int m = 0; m < rows[sums]; ++m)
    for (int n = 0; n < bytes[sums] / 4; ++n) {
      float parts[2] = {0, 0};
      for (int k = 0; k < 2 * rows[b]; ++k) {
        const float x = widened(own->tiles[a][m].halves[k]), y = widened(own->tiles[b][k / 2].halves[2 * n + k % 2]);
        parts[k % 2] = fmaf(x, y, parts[k % 2]);
      }
      own->tiles[sums][m].sums[n] += parts[0] + parts[1];
    }
  __atomic_add_fetch(&products, 1, __ATOMIC_RELAXED);
}

static void emulate(int signal, siginfo_t* details, void* context) {
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  const uint8_t* code = (const uint8_t*)registers[REG_RIP];
  require(code[0] == 0xc4 && (code[1] & 0x9f) == 0x82 && !(code[2] & 0x84));
  const int prefix = code[2] & 3, opcode = code[3], mode = code[4] >> 6, tile = code[4] >> 3 & 7;
  const uint8_t* next = code + 5;
  int base = code[4] & 7;
  long stride = 0;
  if (mode != 3 && base == 4) {
    const int index = (*next >> 3 & 7) + !(code[1] & 0x40) * 8;
    stride = index == 4 ? 0 : registers[REGISTERS[index]] << (*next >> 6);
    base = *next++ & 7;
  }
  require(mode != 2 && (mode || base != 5));  // newir's addresses have no long displacement
  char* address = (char*)registers[REGISTERS[base + !(code[1] & 0x20) * 8]] + (mode == 1 ? (int8_t)*next++ : 0);
  registers[REG_RIP] = (greg_t)next;

  if (!own) own = &states[__atomic_fetch_add(&threads, 1, __ATOMIC_RELAXED)];
  if (opcode == 0x49 && prefix == NONE && mode != 3) return configure(address + stride);
  require(own->shape.rows[tile]);
  if (opcode == 0x49 && prefix == NONE) {
    __atomic_sub_fetch(&configured, 1, __ATOMIC_RELAXED);
    memset(own, 0, sizeof *own);
  } else if (opcode == 0x49 && prefix == F2) {
    memset(own->tiles[tile], 0, sizeof own->tiles[tile]);
  } else if (opcode == 0x5c && prefix == F3) {
    multiply(tile, base, ~code[2] >> 3 & 15);
  } else {
    require(opcode == 0x4b && (prefix == F2 || prefix == F3));
    for (int row = 0; row < own->shape.rows[tile]; ++row, address += stride) {
      void* held = &own->tiles[tile][row];
      memcpy(prefix == F2 ? held : address, prefix == F2 ? address : held, own->shape.bytes[tile]);
    }
  }
}

void install(void) { sigaction(SIGILL, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, 0); }
