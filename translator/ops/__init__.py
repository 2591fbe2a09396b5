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
        decoding,
        detection_heads,
        distributions,
        factorizations,
        fourier,
        fused_layers,
        graphs,
        later,
        lod,
        lookups,
        old_losses,
        onednn,
        sequence_batching,
        sequence_features,
        sequence_layers,
        sequence_ops,
        special_functions,
        static_rnn,
        text_matching,
        uncommon,
    )

#: The ops of each rare family.
_RARE = {
    "alignment": "edit_distance warpctc warpctc_grad warprnnt",
    "decoding": "beam_search beam_search_decode chunk_eval crf_decoding ctc_align linear_chain_crf",
    "detection_heads": """box_decoder_and_assign deformable_psroi_pooling locality_aware_nms
        retinanet_detection_output yolov3_loss""",
    "distributions": """dirichlet dropout_nd exponential gaussian_inplace gumbel_softmax poisson random sampling_id
        uniform_random_inplace""",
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
    "lod": "lod_reset lod_reset_grad",
    "lookups": "c_embedding dequantize_log lookup_table_dequant tdm_child",
    "old_losses": "bpr_loss fsp hierarchical_sigmoid identity_loss modified_huber_loss teacher_student_sigmoid_loss",
    "onednn": """conv2d_transpose_bias fused_conv2d fused_conv3d fused_elementwise_add fused_elementwise_div
        fused_elementwise_mul fused_elementwise_sub fused_matmul fused_softplus fused_transpose""",
    "sequence_batching": """array_to_lod_tensor lod_rank_table lod_tensor_to_array max_sequence_len merge_lod_tensor
        merge_lod_tensor_infer reorder_lod_tensor_by_rank reorder_lod_tensor_by_rank_grad rnn_memory_helper
        rnn_memory_helper_grad shrink_rnn_memory shrink_rnn_memory_grad split_lod_tensor""",
    "sequence_features": """cvm cvm_grad fused_embedding_seq_pool fusion_seqconv_eltadd_relu fusion_seqexpand_concat_fc
        fusion_seqpool_concat fusion_seqpool_cvm_concat""",
    "sequence_layers": """attention_lstm fused_embedding_fc_lstm fusion_gru fusion_lstm gru gru_unit lstm lstm_unit
        lstmp multi_gru""",
    "sequence_ops": """row_conv sequence_concat sequence_conv sequence_enumerate sequence_erase sequence_expand
        sequence_expand_as sequence_pad sequence_pad_grad sequence_pool sequence_reshape sequence_reverse
        sequence_scatter sequence_slice sequence_softmax sequence_unpad sequence_unpad_grad""",
    "special_functions": "erfinv i0 i0e i1 i1e nextafter",
    "static_rnn": "recurrent",
    "text_matching": "match_matrix_tensor sequence_topk_avg_pooling similarity_focus var_conv_2d",
    "uncommon": """add_position_encoding batch_fc depend full_int_array fused_softmax_mask
        fused_softmax_mask_upper_triangle hash nanmedian npu_identity transfer_dtype""",
}

TABLE.on_demand(__name__, _RARE)
