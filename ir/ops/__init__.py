"""The ops, by family. `pd.*` ops have Paddle 3's names and operand order.

Importing this declares the common families. A rare one is imported when one of its ops is first named.
"""

# ruff: noqa: F401

from typing import TYPE_CHECKING

from newir.ir.ops import (
    activation,
    arrays,
    binary,
    box_coding,
    builtin,
    collectives,
    complex_numbers,
    control,
    convolution,
    convolution_grad,
    copies,
    creation,
    cross_entropy,
    diagonals,
    einsum,
    gamma,
    gating,
    gradients,
    indexing,
    joining,
    linalg,
    logic,
    losses,
    matrices,
    normalization,
    norms,
    optimizers,
    padding,
    patches,
    pooling,
    pooling_grad,
    priors,
    proposals,
    quantization,
    recurrent,
    recurrent_grad,
    reduction,
    repeating,
    reshaping,
    resizing,
    roi_pooling,
    scans,
    scattering,
    searching,
    sequences,
    shuffling,
    slicing,
    softmax,
    sorting,
    stochastic,
    storage,
    suppression,
    tapes,
    unary,
    unpooling,
    warping,
    warping_grad,
)
from newir.ir.schema import OPS

if TYPE_CHECKING:  # never run, but it shows tools such as PyInstaller that these are needed
    from newir.ir.ops import (
        alignment,
        attention_lstm,
        beam_search,
        deformable_pooling,
        detection_heads,
        distributions,
        factorizations,
        fourier,
        fused_layers,
        graphs,
        hashing,
        lod,
        sequence_batching,
        sequence_layers,
        sequence_math,
        sequence_moving,
        sequence_patches,
        solvers,
        special_functions,
        statistics,
        tagging,
        text_matching,
        uncommon,
    )

#: The ops of each rare family.
_RARE = {
    "alignment": "pd.edit_distance pd.warpctc pd.warprnnt",
    "attention_lstm": "lod.attention_lstm",
    "beam_search": "lod.array_beam_search_decode lod.beam_search",
    "deformable_pooling": "pd.deformable_psroi_pooling",
    "detection_heads": "pd.box_decoder_and_assign pd.merge_neighbours pd.retinanet_detection_output pd.yolo_loss",
    "distributions": "pd.binomial pd.dirichlet pd.exponential pd.gumbel_softmax pd.poisson pd.standard_gamma",
    "factorizations": "pd.eig pd.eigh pd.eigvals pd.lu pd.lu_unpack pd.qr pd.svd pd.svdvals",
    "fourier": "pd.fft_c2c pd.fft_c2r pd.fft_r2c pd.frame pd.overlap_add pd.stft",
    "fused_layers": """pd.add_position_encoding pd.embedding_with_scaled_gradient pd.fused_bias_residual_layernorm
        pd.fused_rms_norm_quant pd.fused_softmax_mask""",
    "graphs": "pd.reindex_graph pd.segment_pool pd.send_u_recv pd.send_ue_recv pd.send_uv",
    "hashing": "pd.hash",
    "lod": """lod.batch_size lod.concat lod.covered_shape lod.first_levels lod.from_lengths lod.if_same_rows lod.lengths
        lod.none lod.offsets lod.reset""",
    "sequence_batching": """lod.array_of_steps lod.array_to_sequences lod.max_sequence_len lod.merge lod.rank_table
        lod.reorder lod.running lod.split""",
    "sequence_layers": "lod.gru lod.lstm lod.sequence_pool lod.sequence_pool_grad",
    "sequence_math": "lod.row_conv lod.sequence_conv lod.sequence_softmax lod.windows",
    "sequence_moving": """lod.sequence_concat lod.sequence_enumerate lod.sequence_erase lod.sequence_expand
        lod.sequence_expand_as lod.sequence_pad lod.sequence_reshape lod.sequence_reverse lod.sequence_slice
        lod.sequence_unpad""",
    "sequence_patches": "lod.im2sequence",
    "solvers": "pd.cholesky_solve pd.lstsq pd.lu_solve pd.matrix_rank_atol_rtol pd.slogdet",
    "special_functions": "pd.erfinv pd.gammaincc pd.i0 pd.i0e pd.i1 pd.i1e",
    "statistics": "pd.median pd.nanmedian pd.nansum pd.std pd.var",
    "tagging": """lod.chunk_eval lod.crf_decoding lod.ctc_align lod.linear_chain_crf lod.linear_chain_crf_grad
        pd.ctc_align""",
    "text_matching": "lod.match_matrix_tensor lod.sequence_topk_avg_pooling lod.var_conv_2d pd.similarity_focus",
    "uncommon": "pd.range_v2 pd.round_bfloat16 pd.tensor_unfold pd.trunc_divide pd.view_dtype",
}

OPS.on_demand(__name__, _RARE)
