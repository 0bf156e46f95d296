/* Picks a table of kernels at run time, so that one binary suits every processor. */
#include <string.h>

#include "kernels.h"
#include "simd/variants.h"

extern const Kernels scfe_base_float, scfe_base_double;
#ifdef SCFE_X86
extern const Kernels scfe_avx2_float, scfe_avx2_double, scfe_avx512_float, scfe_avx512_double;
#endif

const Kernels *scfe_kernels(const char *instruction_set, int is_double) {
    if (!strcmp(instruction_set, "base"))
        return is_double ? &scfe_base_double : &scfe_base_float;
#ifdef SCFE_X86
    if (!has_avx2())
        return NULL;
    if (!strcmp(instruction_set, "avx2"))
        return is_double ? &scfe_avx2_double : &scfe_avx2_float;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq"))
        return NULL;
    if (!strcmp(instruction_set, "avx512"))
        return is_double ? &scfe_avx512_double : &scfe_avx512_float;
#endif
    return NULL;
}
