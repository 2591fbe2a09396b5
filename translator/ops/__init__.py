"""The translation of each legacy op, by family.

Importing this fills the table with the common families. A rare one is imported when one of its ops is first named.
"""

# ruff: noqa: F401

from typing import TYPE_CHECKING

from newir.translator.ops import (
    activation,
    binary,
    boundary,
    collectives,
    control,
    control_arrays,
    convolution,
    creation,
    detection,
    diagonals,
    indexing,
    joining,
    layer_gradients,
    linalg,
    logic,
    losses,
    normalization,
    norms,
    padding,
    patches,
    pooling,
    quantization,
    recurrent,
    reduction,
    repeating,
    reshaping,
    resizing,
    scattering,
    searching,
    sequences,
    shuffling,
    slicing,
    sorting,
    stochastic,
    training,
    unary,
    unpooling,
    warping,
)
from newir.translator.table import TABLE

if TYPE_CHECKING:  # never run, but it shows tools such as PyInstaller that these are needed
    from newir.translator.ops import (
        alignment,
        factorizations,
        fourier,
        fused_layers,
        graphs,
        later,
        onednn,
        special_functions,
        uncommon,
    )

#: The ops of each rare family.
_RARE = {
    "alignment": "edit_distance warpctc warpctc_grad warprnnt",
    "factorizations": """cholesky_solve eig eigh eigvals eigvalsh lstsq lu lu_unpack matrix_rank qr slogdeterminant
        svd""",
    "fourier": "fft_c2c fft_c2r fft_r2c frame overlap_add stft",
    "fused_layers": """conv2d_fusion fused_conv2d_add_act fused_embedding_eltwise_layernorm
        fused_fc_elementwise_layernorm fusion_repeated_fc_relu fusion_squared_mat_sub fusion_transpose_flatten_concat
        multihead_matmul self_dp_attention skip_layernorm""",
    "graphs": "graph_reindex graph_send_recv graph_send_ue_recv graph_send_uv segment_pool",
    "later": """baddbmm binomial bitwise_left_shift bitwise_right_shift copysign embedding_with_scaled_gradient
        fractional_max_pool2d fractional_max_pool3d fused_bias_residual_layernorm fused_rms_norm_quant gammaincc
        gammaln index_select_strided interp_antialias linear_v2 lp_pool2d lu_solve masked_fill matrix_rank_atol_rtol
        median nansum reduce_as rint shape64 slogdet_v2 standard_gamma std svdvals swiglu tensor_unfold trunc_divide
        var variance view_dtype view_shape""",
    "onednn": """conv2d_transpose_bias fused_conv2d fused_conv3d fused_elementwise_add fused_elementwise_div
        fused_elementwise_mul fused_elementwise_sub fused_matmul fused_softplus fused_transpose""",
    "special_functions": "erfinv i0 i0e i1 i1e nextafter",
    "uncommon": """add_position_encoding bpr_loss dequantize_log dirichlet exponential fsp full_int_array
        fused_softmax_mask gaussian_inplace gumbel_softmax identity_loss lookup_table_dequant modified_huber_loss
        nanmedian npu_identity poisson random sampling_id tdm_child teacher_student_sigmoid_loss transfer_dtype
        uniform_random_inplace""",
}

TABLE.on_demand(__name__, _RARE)
