/* The program that the symbol tests compile. It spins briefly under main, outer, a mangled C++ name, a
   static function and an inlined one. With ASLEEP defined, it sleeps for ever in the inlined one. */
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noclone))

static volatile int sink;

static inline __attribute__((always_inline)) void inlined(void) {
#ifdef ASLEEP
    pause();
#endif
    for (int step = 0; step < 3000000; step++)
        sink = step;
}

KEPT void exported_neighbour(void) { sink = 1; }

static KEPT void hidden(void) {
    while (clock() < CLOCKS_PER_SEC / 4)
        inlined();
}

KEPT void mangled(void) __asm__("_ZN5space6methodEv");
KEPT void mangled(void) {
    hidden();
    sink = 2;
}

KEPT void outer(void) {
    mangled();
    sink = 3;
}

int main(void) {
    exported_neighbour();
    outer();
    return 0;
}
