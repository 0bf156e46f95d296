/* A file that keeps no vectors of its own may still be compiled for each instruction set. It names
 * its entry `VARIANT(name)`, and a caller takes `FASTEST(name)`. */
#ifndef SCFE_VARIANTS_H
#define SCFE_VARIANTS_H

#ifndef SCFE_SUFFIX
#define SCFE_SUFFIX base
#endif
#define JOINED(name, suffix) name##_##suffix
#define WITH_SUFFIX(name, suffix) JOINED(name, suffix)
#define VARIANT(name) WITH_SUFFIX(name, SCFE_SUFFIX)

#ifdef SCFE_X86
static inline int has_avx2(void) {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}
#define FASTEST(name) (has_avx2() ? name##_avx2 : name##_base)
#else
#define FASTEST(name) name##_base
#endif

#endif
