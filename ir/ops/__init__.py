"""The ops, by family. `pd.*` ops have Paddle 3's names and operand order.

Importing this declares the common families. Any other is imported when one of its ops is first named.
"""

# ruff: noqa: F401

from typing import TYPE_CHECKING

from newir.ir.ops import (
    activation,
    arrays,
    binary,
    builtin,
    complex_numbers,
    control,
    convolution,
    copies,
    creation,
    gamma,
    gating,
    joining,
    linalg,
    logic,
    normalization,
    norms,
    pooling,
    quantization,
    reduction,
    reshaping,
    resizing,
    scans,
    slicing,
    softmax,
    sorting,
    storage,
    tapes,
    unary,
)
from newir.ir.schema import OPS

if TYPE_CHECKING:  # never run, but it shows tools such as PyInstaller that these are needed
    from newir.ir.ops import (
        alignment,
        attention_lstm,
        beam_search,
        box_coding,
        collectives,
        convolution_grad,
        cross_entropy,
        deformable_pooling,
        detection_heads,
        diagonals,
        distributions,
        einsum,
        factorizations,
        fourier,
        fused_layers,
        gradients,
        graphs,
        hashing,
        indexing,
        lod,
        losses,
        matrices,
        optimizers,
        padding,
        patches,
        pooling_grad,
        priors,
        proposals,
        recurrent,
        recurrent_grad,
        repeating,
        roi_pooling,
        scattering,
        searching,
        sequence_batching,
        sequence_layers,
        sequence_math,
        sequence_moving,
        sequence_patches,
        sequences,
        shuffling,
        solvers,
        special_functions,
        statistics,
        stochastic,
        suppression,
        tagging,
        text_matching,
        uncommon,
        unpooling,
        warping,
        warping_grad,
    )

#: The ops of each family that only some models use.
_OCCASIONAL = {
    "box_coding": "pd.box_clip pd.box_coder pd.iou_similarity pd.polygon_box_transform pd.yolo_box",
    "collectives": """builtin.world_rank builtin.world_size pd.all_gather pd.all_reduce pd.barrier pd.broadcast
        pd.reduce pd.reduce_scatter""",
    "convolution_grad": "pd.conv_filter_grad pd.conv_image_grad pd.conv_responses_grad",
    "cross_entropy": "pd.cross_entropy pd.cross_entropy_with_softmax pd.nll_loss",
    "diagonals": """pd.diag pd.diag_embed pd.diagonal pd.eye pd.fill_diagonal pd.fill_diagonal_tensor pd.tril
        pd.tril_indices pd.triu pd.triu_indices""",
    "einsum": "pd.einsum",
    "gradients": "builtin.blank builtin.stop_gradient builtin.with_gradient_of pd.reduce_as",
    "indexing": """pd.embedding pd.gather pd.gather_nd pd.index_sample pd.index_select pd.masked_select pd.multiplex
        pd.nonzero pd.one_hot pd.shard_index pd.take_along_axis""",
    "losses": """pd.accuracy pd.bce_loss pd.hinge_loss pd.huber_loss pd.kldiv_loss pd.label_smooth pd.log_loss
        pd.sigmoid_cross_entropy_with_logits""",
    "matrices": "pd.cholesky pd.det pd.inverse pd.matrix_power pd.solve pd.triangular_solve",
    "optimizers": "pd.adagrad_ pd.adam_ pd.momentum_ pd.rmsprop_ pd.sgd_",
    "padding": "pd.pad pd.pad3d pd.pad_constant_like",
    "patches": "pd.fold pd.im2sequence pd.unfold",
    "pooling_grad": "pd.interp_grad pd.pool_grad pd.spp_grad",
    "priors": "pd.anchor_generator pd.density_prior_box pd.grid_boxes pd.prior_box",
    "proposals": "pd.collect_fpn_proposals pd.distribute_fpn_proposals pd.generate_proposals",
    "recurrent": "pd.recurrence pd.rnn pd.viterbi_decode",
    "recurrent_grad": "pd.recurrence_grad",
    "repeating": """pd.broadcast_tensors pd.expand pd.expand_as pd.meshgrid pd.repeat_interleave
        pd.repeat_interleave_with_tensor_index pd.tile""",
    "roi_pooling": "pd.psroi_pool pd.roi_align pd.roi_grad pd.roi_pool",
    "scattering": "pd.index_add pd.index_put pd.masked_fill pd.put_along_axis pd.scatter pd.scatter_nd_add",
    "searching": "pd.bincount pd.histogram pd.searchsorted pd.unique pd.unique_consecutive",
    "sequences": "pd.gather_tree pd.sequence_mask",
    "shuffling": """pd.channel_shuffle pd.pixel_shuffle pd.pixel_unshuffle pd.shuffle_channel pd.space_to_depth
        pd.temporal_shift""",
    "stochastic": """pd.bernoulli pd.dropout pd.gaussian pd.multinomial pd.randint pd.randperm
        pd.truncated_gaussian_random pd.uniform""",
    "suppression": "pd.matrix_nms pd.multiclass_nms3 pd.nms pd.rows_or_marker",
    "unpooling": """pd.fractional_max_pool2d pd.fractional_max_pool3d pd.max_pool2d_with_index pd.max_pool3d_with_index
        pd.unpool pd.unpool3d""",
    "warping": "pd.affine_grid pd.deformable_conv pd.grid_sample",
    "warping_grad": "pd.deformable_conv_grad pd.grid_sample_grad",
}
#: The same for the rare families. A plugin may have declared one of these ops before newir had it.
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

OPS.on_demand(__name__, _OCCASIONAL)
OPS.on_demand(__name__, _RARE, gives_way=True)
