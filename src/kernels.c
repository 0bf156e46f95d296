/* One table of kernels. The build compiles this once for each instruction set and precision. */
#include "kernels.h"

#include "apg/step.h"
#include "apg/swaps.h"
#include "apg/tile.h"
#include "density/gmm.h"
#include "density/gravity.h"
#include "density/kde.h"
#include "density/kde_rows.h"
#include "model/network.h"
#include "prox/ball.h"
#include "prox/elementwise.h"
#include "prox/groups.h"
#include "prox/l0.h"
#include "simd/matrix.h"

const Kernels SCFE_TABLE = {
    .lanes = LANES,
    .vector_bytes = sizeof(vec),
    .threshold = threshold_kernel,
    .project_l0 = project_l0_kernel,
    .project_groups = project_groups_kernel,
    .project_ball = project_ball_kernel,
    .nearest = nearest_kernel,
    .kde_rows = kde_rows_kernel,
    .margins = margins_kernel,
    .run_stages = run_stages_kernel,
    .fma_peak = fma_peak_kernel,
    .scatter = scatter_stage,
    .gather = gather_stage,
    .network = network_stage,
    .kde = kde_stage,
    .diagonal_gmm = diagonal_gmm_stage,
    .full_gmm = full_gmm_stage,
    .gravity = gravity_stage,
    .initialise = initialise_stage,
    .embed = embed_stage,
    .step = step_stage,
    .collect = collect_stage,
    .swaps = swaps_stage,
};
