"""The translation of each legacy op, by family.

Importing this fills the table with the common families. Any other is imported when one of its ops is first named.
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
    joining,
    layer_gradients,
    normalization,
    pooling,
    reduction,
    reshaping,
    resizing,
    slicing,
    unary,
)
from newir.translator.table import TABLE

if TYPE_CHECKING:  # never run, but it shows tools such as PyInstaller that these are needed
    from newir.translator.ops import (
        alignment,
        decoding,
        detection,
        detection_heads,
        diagonals,
        distributions,
        factorizations,
        fourier,
        fused_layers,
        graphs,
        indexing,
        later,
        linalg,
        lod,
        logic,
        lookups,
        losses,
        norms,
        old_losses,
        onednn,
        padding,
        patches,
        quantization,
        recurrent,
        repeating,
        scattering,
        searching,
        sequence_batching,
        sequence_features,
        sequence_layers,
        sequence_ops,
        sequences,
        shuffling,
        sorting,
        special_functions,
        static_rnn,
        stochastic,
        text_matching,
        training,
        uncommon,
        unpooling,
        warping,
    )

#: The ops of each family that only some models use.
_OCCASIONAL = {
    "detection": """anchor_generator box_clip box_coder collect_fpn_proposals density_prior_box distribute_fpn_proposals
        generate_proposals generate_proposals_v2 iou_similarity matrix_nms multiclass_nms multiclass_nms2
        multiclass_nms3 nms polygon_box_transform prior_box psroi_pool roi_align roi_pool yolo_box""",
    "diagonals": """diag diag_embed diag_v2 diagonal eye fill_diagonal fill_diagonal_tensor tril_indices tril_triu
        triu_indices""",
    "indexing": """gather gather_nd index_sample index_select lookup_table lookup_table_v2 masked_select multiplex
        one_hot one_hot_v2 shard_index take_along_axis where_index""",
    "linalg": """addmm bilinear_tensor_product bmm cholesky cross determinant dot einsum fc inverse kron matmul
        matmul_v2 matrix_power mul multi_dot mv solve trace triangular_solve""",
    "logic": """allclose bitwise_not equal_all isclose isfinite isfinite_v2 isinf isinf_v2 isnan isnan_v2 logical_not
        where""",
    "losses": """accuracy bce_loss cross_entropy cross_entropy2 cross_entropy_grad2 hinge_loss huber_loss kldiv_loss
        label_smooth log_loss margin_rank_loss nll_loss rank_loss sigmoid_cross_entropy_with_logits smooth_l1_loss
        softmax_with_cross_entropy""",
    "norms": "clip_by_norm cos_sim dist frobenius_norm l1_norm norm p_norm renorm squared_l2_distance squared_l2_norm",
    "padding": "pad pad2d pad3d pad_constant_like",
    "patches": "fold im2sequence unfold",
    "quantization": """dequantize_abs_max dequantize_linear fake_channel_wise_dequantize_max_abs
        fake_channel_wise_quantize_abs_max fake_channel_wise_quantize_dequantize_abs_max fake_dequantize_max_abs
        fake_quantize_abs_max fake_quantize_dequantize_abs_max fake_quantize_dequantize_moving_average_abs_max
        fake_quantize_moving_average_abs_max fake_quantize_range_abs_max moving_average_abs_max_scale
        quantize_linear""",
    "recurrent": "rnn viterbi_decode",
    "repeating": "broadcast_tensors expand expand_as expand_as_v2 expand_v2 meshgrid repeat_interleave tile",
    "scattering": "index_add index_put put_along_axis scatter scatter_nd_add",
    "searching": "bincount histogram searchsorted unique unique_consecutive unique_with_counts",
    "sequences": "gather_tree sequence_mask",
    "shuffling": "channel_shuffle pixel_shuffle pixel_unshuffle shuffle_channel space_to_depth temporal_shift",
    "sorting": "arg_max arg_min argsort kthvalue mode top_k top_k_v2",
    "stochastic": """bernoulli dropout gaussian_random gaussian_random_batch_size_like multinomial randint randperm seed
        truncated_gaussian_random uniform_random uniform_random_batch_size_like""",
    "training": """adagrad adam adamw momentum rmsprop select_output sgd straight_through_estimator_grad
        stright_throuth_estimator_grad""",
    "unpooling": "max_pool2d_with_index max_pool3d_with_index unpool unpool3d",
    "warping": "affine_grid deformable_conv deformable_conv_v1 grid_sampler",
}
#: The same for the rare families. A plugin may have declared one of these ops before newir had it.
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

TABLE.on_demand(__name__, _OCCASIONAL)
TABLE.on_demand(__name__, _RARE, gives_way=True)
