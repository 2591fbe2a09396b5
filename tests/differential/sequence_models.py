"""Whole models with LoD, as Paddle 1.x's model repositories write them, for `paddle_sequences.py`."""

import numpy as np
from sequence_building import (
    FLAT,
    NESTED_FULL,
    RELEASE,
    WITH_EMPTY,
    base,
    program,
    variants,
)

if RELEASE == 1:
    from paddle.fluid import layers


def model(make):
    return program(make, releases=[1])


def trained(loss):
    base.optimizer.SGD(0.5).minimize(loss)
    return [loss, *base.default_main_program().all_parameters()]


def tagger_scores(words):
    features = layers.embedding(words, [9, 4])
    for _ in range(2):
        halves = [layers.dynamic_gru(layers.fc(features, 9), 3, is_reverse=reverse) for reverse in (False, True)]
        features = layers.concat(halves, axis=1)
    return layers.fc(features, 5)


@model
def lexical_analysis(x):
    scores = tagger_scores(x.tokens(WITH_EMPTY, 9))
    layers.create_parameter([7, 5], "float32", name="crfw")
    return [layers.crf_decoding(scores, base.ParamAttr(name="crfw"))]


@model
def lexical_analysis_training(x):
    scores = tagger_scores(x.tokens(FLAT, 9))
    return trained(layers.mean(layers.linear_chain_crf(scores, x.tokens(FLAT, 5), base.ParamAttr(name="crfw"))))


@model
def sentiment(x):
    embedded = layers.embedding(x.tokens(WITH_EMPTY, 9), [9, 4], padding_idx=0)
    convolved = base.nets.sequence_conv_pool(embedded, 3, 3, act="tanh", pool_type="max")
    forward, backward = (layers.dynamic_lstm(layers.fc(embedded, 8), 8, is_reverse=each)[0] for each in (False, True))
    ends = [layers.sequence_last_step(layers.tanh(forward)), layers.sequence_first_step(backward)]
    return [
        layers.fc([convolved, layers.concat(ends, axis=1), layers.sequence_pool(embedded, "sum")], 2, act="softmax")
    ]


@model
def click_through(x):
    shows = x.one_each(WITH_EMPTY, 2)
    slots = [layers.square(layers.embedding(x.tokens(WITH_EMPTY, 9), [9, 5], is_sparse=True)) for _ in range(2)]
    features = [layers.continuous_value_model(layers.sequence_pool(each, "sum"), shows) for each in slots]
    return [layers.fc(layers.concat([*features, x.one_each(WITH_EMPTY, 3)], axis=1), 1, act="sigmoid")]


@model
def text_recognition(x):
    images = x.given([x.floats(2, 1, 4, 6), x.floats(3, 1, 4, 9)])
    columns = layers.im2sequence(layers.conv2d(images, 2, 3, padding=1, act="relu"), filter_size=[4, 1])
    halves = [
        layers.dynamic_lstm(layers.fc(columns, 12), 12, is_reverse=each, use_peepholes=False)[0]
        for each in (False, True)
    ]
    scores = layers.scale(layers.fc(halves, 4), 5.0)
    return [layers.ctc_greedy_decoder(scores, blank=3), layers.softmax(scores)]


def attending_decoder(x):
    source, target = x.rows(FLAT, 3), x.rows([[[0, 2, 6, 7]], [[0, 3]]], 2)
    boot = layers.fc(layers.sequence_last_step(source), 3, act="tanh")
    rnn = layers.DynamicRNN()
    with rnn.block():
        word, encoded, state = rnn.step_input(target), rnn.static_input(source), rnn.memory(boot, need_reorder=True)
        total = rnn.memory(shape=[3], value=0.25)
        energies = layers.fc(layers.tanh(encoded + layers.sequence_expand(state, encoded)), 1)
        weights = layers.reshape(layers.sequence_softmax(energies), [-1])
        context = layers.sequence_pool(layers.elementwise_mul(encoded, weights, axis=0), "sum")
        new = layers.gru_unit(layers.fc([context, word], 9), state, 9)[0]
        rnn.update_memory(state, new)
        rnn.update_memory(total, total + new)
        rnn.output(new * total)
    return rnn()


@model
def dynamic_rnn(x):
    return [attending_decoder(x)]


@model
def dynamic_rnn_training(x):
    return trained(layers.mean(layers.square(attending_decoder(x))))


def paragraphs(x):
    outer = layers.DynamicRNN()
    with outer.block():
        sentence, summary = outer.step_input(x), outer.memory(shape=[2])
        inner = layers.DynamicRNN()
        with inner.block():
            word, state = inner.step_input(sentence), inner.memory(shape=[2])
            new = layers.fc([word, state], 2, act="tanh")
            inner.update_memory(state, new)
            inner.output(new)
        words = inner()
        merged = layers.fc([layers.sequence_last_step(words), summary], 2, act="tanh")
        outer.update_memory(summary, merged)
        outer.output(merged, words)
    return outer()


@model
def nested_rnn(x):
    return paragraphs(x.rows(NESTED_FULL, 3))


@variants(releases=[1], forward={"reverse": False}, backward={"reverse": True})
def static_rnn(x, reverse):
    steps, first = x.given([x.floats(4, 2, 3), x.floats(1, 2, 3)]), x.dense(2, 3)
    rnn = layers.StaticRNN()
    with rnn.step():
        word, state = rnn.step_input(steps), rnn.memory(first)
        new = layers.fc([word, state], 3, act="tanh")
        rnn.update_memory(state, new)
        rnn.output(new, word + state)
    rnn()[0].op._set_attr("reverse", reverse)
    return rnn()


@variants(releases=[1], rows={"lods": None}, sequences={"lods": FLAT})
def if_else(x, lods):
    rows = x.rows(lods, 2) if lods else x.one_each(FLAT, 2)
    branch = layers.IfElse(x.ints([[True], [False], [True]], [[False]], dtype="bool"))
    with branch.true_block():
        branch.output(layers.scale(branch.input(rows), 2.0))
    with branch.false_block():
        branch.output(layers.scale(branch.input(rows), -1.0))
    return branch()


@variants(releases=[1], cut_short={"steps": 3}, ended={"steps": 12})
def translation(x, steps):
    context = layers.fc(layers.sequence_pool(x.rows(FLAT, 3), "sum"), 4, act="tanh")
    lods = [[[0, 1, 2, 3]] * 2, [[0, 1]] * 2]
    first = x.given([np.ones((3, 1), "int64"), np.ones((1, 1), "int64")], lods)
    zeros = x.given([np.zeros((3, 1), "float32"), np.zeros((1, 1), "float32")], lods)
    step, limit = layers.zeros([1], "int64"), layers.fill_constant([1], "int64", steps)
    states, ids, scores = (layers.array_write(each, step) for each in (context, first, zeros))
    going = layers.less_than(step, limit)
    with layers.While(going).block():
        last_ids, last_scores = layers.array_read(ids, step), layers.array_read(scores, step)
        state = layers.sequence_expand(layers.array_read(states, step), last_scores)
        state = layers.fc([state, layers.embedding(last_ids, [5, 3])], 4, act="tanh")
        best, candidates = layers.topk(layers.fc(layers.lod_reset(state, last_scores), 5, act="softmax"), 3)
        totals = layers.elementwise_add(layers.log(best), layers.reshape(last_scores, [-1]), axis=0)
        chosen = layers.beam_search(last_ids, last_scores, candidates, totals, 2, end_id=0)
        layers.increment(step)
        for value, array in zip((state, *chosen), (states, ids, scores)):
            layers.array_write(value, step, array)
        layers.logical_and(layers.less_than(step, limit), layers.logical_not(layers.is_empty(chosen[0])), out=going)
    return layers.beam_search_decode(ids, scores, 2, end_id=0)


@model
def transformer_decoding(x):
    """Its caches follow the beam by `gather`, and their batch is taken from the LoD."""
    lods = [[[0, 1, 2]] * 2] * 2
    first = x.given([np.ones((2, 1), "int64")] * 2, lods)
    zeros = x.given([np.zeros((2, 1), "float32")] * 2, lods)
    cache, parents = layers.assign(x.dense(2, 1, 3)), layers.assign(np.int32([0, 1]))
    step, limit = layers.zeros([1], "int64"), layers.fill_constant([1], "int64", 4)
    ids, scores = layers.array_write(first, step), layers.array_write(zeros, step)
    going = layers.less_than(step, limit)
    with layers.While(going).block():
        last_ids, last_scores = layers.array_read(ids, step), layers.array_read(scores, step)
        embedded = layers.reshape(layers.embedding(last_ids, [6, 3]), [-1, 1, 3])
        kept = layers.gather(cache, parents)
        layers.assign(layers.concat([kept, embedded], axis=1), cache)
        bias = layers.fill_constant_batch_size_like(kept, [-1, 1], "float32", 0.5)
        best, candidates = layers.topk(layers.fc(layers.reduce_sum(cache, 1) + bias, 6, act="softmax"), 2)
        totals = layers.lod_reset(layers.elementwise_add(layers.log(best), last_scores, axis=0), last_ids)
        *chosen, origins = layers.beam_search(last_ids, last_scores, candidates, totals, 2, 0, return_parent_idx=True)
        layers.increment(step)
        layers.array_write(chosen[0], step, ids)
        layers.array_write(chosen[1], step, scores)
        layers.assign(origins, parents)
        layers.logical_and(layers.less_than(step, limit), layers.logical_not(layers.is_empty(chosen[0])), out=going)
    return layers.beam_search_decode(ids, scores, 2, end_id=0)


@model
def lod_through_branches(x):
    rows, flag = x.rows(FLAT, 2), x.ints([True], [False], dtype="bool")
    chosen = layers.cond(flag, lambda: layers.sequence_concat([rows, rows]), lambda: layers.sequence_reverse(rows))
    step, limit = layers.zeros([1], "int64"), layers.fill_constant([1], "int64", 2)
    going, grown = layers.less_than(step, limit), layers.assign(rows)
    with layers.While(going).block():
        layers.assign(layers.sequence_concat([grown, rows]), grown)
        layers.less_than(layers.increment(step), limit, cond=going)
    return [chosen, grown, layers.sequence_pool(grown, "sum")]


def proposals(features, info, size, stride):
    anchors, variances = layers.anchor_generator(features, [size], [0.5, 2.0], [1.0] * 4, [stride, stride])
    scores, deltas = layers.conv2d(features, 2, 1, act="sigmoid"), layers.scale(layers.conv2d(features, 8, 1), 0.2)
    return layers.generate_proposals(scores, deltas, info, anchors, variances, 12, 5, nms_thresh=0.7, min_size=0.0)[:2]


@variants(releases=[1], plain={"pyramid": False}, pyramid={"pyramid": True})
def faster_rcnn(x, pyramid):
    features = x.given([x.floats(2, 2, 4, 4), x.floats(1, 2, 4, 4)])
    info = x.ints([[32, 32, 1.0], [28, 30, 2.0]], [[32, 30, 0.5]], dtype="float32")
    regions, scores = proposals(features, info, 12.0, 8.0)
    if pyramid:
        coarse = layers.pool2d(features, 2, pool_stride=2)
        large, large_scores = proposals(coarse, info, 24.0, 16.0)
        regions = layers.collect_fpn_proposals([regions, large], [scores, large_scores], 2, 3, 14)
        levels, restore = layers.distribute_fpn_proposals(regions, 2, 3, 3, 14)
        parts = [
            layers.roi_align(*each, 2, 2, scale) for *each, scale in zip((features, coarse), levels, (1 / 8, 1 / 16))
        ]
        pooled = layers.lod_reset(layers.gather(layers.concat(parts), restore), regions)
    else:
        pooled = layers.roi_pool(features, regions, 2, 2, 1 / 8)
    scale = layers.sequence_expand(layers.slice(info, [1], [2], [3]), regions)
    deltas = layers.reshape(layers.fc(pooled, 12), [-1, 3, 4])
    boxes = layers.box_coder(regions / scale, [0.1, 0.1, 0.2, 0.2], deltas, "decode_center_size", False, axis=1)
    classes = layers.fc(pooled, 3, act="softmax")
    return [layers.multiclass_nms(layers.box_clip(boxes, info), classes, 0.2, -1, 6, 0.5, normalized=False), regions]
