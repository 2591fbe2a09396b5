"""The ops that Paddle 2.6.2 or 3.3.1 registers with a CPU kernel and that newir refuses, by reason.

`tests/translator/test_census.py` holds this against Paddle's lists, and docs/ops.md shows it.
"""

#: A name with `pd_op.` is refused only in Paddle 3's JSON. Any other is refused in each format that has it.
REFUSED = {
    "They talk to a parameter server": """distributed_lookup_table distributed_push_sparse fetch_barrier
        pull_box_extended_sparse pull_box_sparse pull_gpups_sparse pull_sparse pull_sparse_v2 push_dense
        send_and_recv""",
    "They split one model across devices: tensor or pipeline parallelism, or a mixture of experts": """all_to_all
        alltoall assign_pos c_concat c_identity c_scatter c_softmax_with_cross_entropy
        c_softmax_with_multi_label_cross_entropy c_split global_gather global_scatter limit_by_capacity
        mp_allreduce_sum number_count p_recv p_recv_array p_send p_send_array partial_allgather partial_recv
        partial_send prune_gate_by_capacity random_routing recv_v2 send_v2""",
    "They work on selected rows, Paddle's sparse gradients": """clip_by_norm_sr dgc_clip_by_norm_sr ftrl_sr
        get_tensor_from_selected_rows isfinite_sr isinf_sr isnan_sr lamb_sr lookup_table_sr merge_selected_rows
        multiply_sr scale_sr shape64_sr shape_sr share_data_sr sparse_momentum sparse_weight_embedding sqrt_sr
        square_sr uniform_random_batch_size_like_sr""",
    "They serve another device, and Paddle's CPU kernel only raises an error": """alloc_float_status bilateral_slice
        clear_float_status correlation cudnn_lstm fused_seqpool_cvm get_float_status margin_cross_entropy
        rank_attention unzip""",
    "They use a layout or an integer format of oneDNN or of CUDA": """dequantize onednn_to_paddle_layout quantize
        requantize transfer_layout weight_quantize""",
    "They belong to Paddle's executor or to its eager mode, which share and lay out memory": """check_memory_continue
        coalesce_tensor index_elementwise_get index_elementwise_put index_elementwise_put_with_tensor nop
        run_program set shadow_feed_tensors view_slice""",
    "They read or write files, decode images, or take strings": """decode_jpeg faster_tokenizer load load_combine
        read_file save save_combine""",
    "They are optimizers, or other steps that only training takes": """adadelta adamax asgd average_accumulates
        check_finite_and_unscale decayed_adagrad dgc_clip_by_norm dgc_momentum distributed_fused_lamb
        distributed_fused_lamb_init dpsgd ftrl fused_adam fused_elemwise_activation fused_elemwise_add_activation lamb
        lars_momentum merged_adam merged_momentum nadam pow2_decay_with_linear_warmup proximal_gd radam rprop
        update_loss_scaling pd_op.adagrad pd_op.adam pd_op.adamw pd_op.momentum pd_op.rmsprop pd_op.sgd""",
    "They choose the targets or the samples to train on": """bipartite_match class_center_sample generate_mask_labels
        generate_proposal_labels graph_khop_sampler graph_sample_neighbors mine_hard_examples nce
        retinanet_target_assign rpn_target_assign shuffle_batch tdm_sampler weighted_sample_neighbors""",
    "They are metrics or debugging checks": """accuracy_check auc check_numerics detection_map
        positive_negative_pair precision_recall""",
    "They need LoD, which newir reads only from legacy files": """pd_op.beam_search pd_op.beam_search_decode
        pd_op.fused_embedding_fc_lstm pd_op.fusion_gru pd_op.fusion_lstm pd_op.fusion_seqconv_eltadd_relu
        pd_op.fusion_seqpool_concat pd_op.fusion_seqpool_cvm_concat pd_op.gru pd_op.lod_reset pd_op.lstm
        pd_op.match_matrix_tensor pd_op.sequence_conv pd_op.sequence_expand pd_op.sequence_pool
        pd_op.sequence_softmax pd_op.attention_lstm""",
    "An inference model can hold it, but it is not written yet": "pyramid_hash",
}
