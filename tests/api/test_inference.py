import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import newir
from newir.inference import Config, DataType, PrecisionType, PredictorPool, create_predictor, get_num_bytes_of_data_type
from tests.programs import Legacy, assert_same, random

WEIGHT = random(3, 2)


@pytest.fixture
def files(tmp_path):
    """x @ WEIGHT, where x is declared as [?, 4, 3]."""
    legacy = Legacy()
    x = legacy.feed(random(1, 4, 3), "x", shape=[None, 4, 3])
    legacy.fetch(legacy.op("matmul_v2", {"X": x, "Y": legacy.parameter(WEIGHT)}, {"Out": legacy.declare("y")}))
    graph = legacy.save(tmp_path)
    return str(graph), str(graph.with_suffix(".pdiparams"))


def predict(predictor, x):
    predictor.get_input_handle("x").copy_from_cpu(x)
    predictor.run()
    return predictor.get_output_handle("y").copy_to_cpu()


def test_handles_taken_before_the_first_run_serve_every_run(files):
    predictor = create_predictor(Config(*files))
    assert (predictor.get_input_names(), predictor.get_output_names()) == (["x"], ["y"])
    x, y = predictor.get_input_handle("x"), predictor.get_output_handle("y")
    for batch in (1, 5):
        x.reshape([batch, 4, 3])
        assert x.shape() == [batch, 4, 3]
        x.copy_from_cpu(random(batch, 4, 3))
        predictor.run()
        predictor.try_shrink_memory()
        assert (y.shape(), y.type(), y.lod()) == ([batch, 4, 2], DataType.FLOAT32, [])
        assert_same(y.copy_to_cpu(), random(batch, 4, 3) @ WEIGHT)
    assert get_num_bytes_of_data_type(y.type()) == 4


def test_copies_are_copies_and_shared_data_is_shared(files):
    predictor, data = create_predictor(Config(*files)), random(1, 4, 3)
    x, y, want = predictor.get_input_handle("x"), predictor.get_output_handle("y"), data @ WEIGHT
    x.copy_from_cpu(data)
    data *= 2
    predictor.run()
    y.copy_to_cpu()[...] = 0
    assert_same(y.copy_to_cpu(), want)
    x.share_external_data(data)
    data *= 2
    predictor.run()
    assert_same(y.copy_to_cpu(), want * 4)


def test_run_takes_and_returns_lists(files):
    assert_same(create_predictor(Config(*files)).run([random(2, 4, 3)]), [random(2, 4, 3) @ WEIGHT])


def test_every_way_to_name_a_model(files, tmp_path):
    apart, in_memory = Config(), Config()
    apart.set_params_file(files[1])
    apart.set_prog_file(files[0])
    graph, params = (tmp_path.joinpath(name).read_bytes() for name in files)
    in_memory.set_model_buffer(graph + b"spare", len(graph), params, len(params))
    assert in_memory.model_from_memory()
    for config in (apart, in_memory, Config(in_memory), Config(tmp_path), Config(str(tmp_path), "model")):
        assert_same(predict(create_predictor(config), random(1, 4, 3)), random(1, 4, 3) @ WEIGHT)


def test_tuning_switches_change_nothing(files):
    config = Config(*files)
    config.disable_gpu()
    config.set_cpu_math_library_num_threads(1000)
    config.set_mkldnn_cache_capacity(10)
    config.enable_mkldnn()
    config.enable_mkldnn_int8()
    config.enable_tensorrt_engine(workspace_size=1 << 30, precision_mode=Config.Precision.Half)
    config.enable_memory_optim()
    config.delete_pass("fc_fuse_pass")
    config.pass_builder().append_pass("any")
    copy = Config(config)
    config.switch_ir_optim(False)
    assert (config.ir_optim(), copy.ir_optim(), config.mkldnn_enabled()) == (False, True, True)
    assert (config.cpu_math_library_num_threads(), Config.Half) == (1000, PrecisionType.Half)
    assert_same(predict(create_predictor(config), random(1, 4, 3)), random(1, 4, 3) @ WEIGHT)


def test_another_device_is_an_error_and_never_the_cpu(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    config = Config(*files)
    config.enable_use_gpu(500, 1)
    assert (config.use_gpu(), config.gpu_device_id()) == (True, 1)
    with pytest.raises(newir.OptionError, match=r"asks for gpu:1.*disable_gpu"):
        create_predictor(config)
    config.disable_gpu()
    create_predictor(config)
    config.enable_custom_device("npu")
    with pytest.raises(newir.OptionError, match="asks for npu"):
        create_predictor(config)


def test_a_size_that_contradicts_the_declaration_warns_once(files):
    predictor = create_predictor(Config(*files))
    clone = predictor.clone()
    with pytest.raises(newir.Error):  # no model could take this, so it uses up no warning
        predict(predictor, random(1, 4, 5))
    with pytest.warns(UserWarning, match=r"'x' is declared as \[\?, 4, 3\], but was given \[1, 7, 3\]") as caught:
        for each, rows in [(predictor, 7), (predictor, 9), (clone, 2), (predictor, 4)]:
            assert_same(predict(each, random(1, rows, 3)), random(1, rows, 3) @ WEIGHT)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_predictor_takes_no_more_threads_than_the_process_may_use(files, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0}, raising=False)
    config = Config(*files)
    config.set_cpu_math_library_num_threads(10)
    assert create_predictor(config)._engine._model.options.threads == 1


def test_a_pool_serves_threads(files):
    pool = PredictorPool(Config(*files), 3)

    def serve(index):
        return [predict(pool.retrieve(index), random(index + 1, 4, 3)) for _ in range(20)]

    with ThreadPoolExecutor(3) as threads:
        for index, outputs in enumerate(threads.map(serve, range(3))):
            assert_same(outputs, [random(index + 1, 4, 3) @ WEIGHT] * 20)
    assert pool.retrive(2) is pool.retrieve(2)
    with pytest.raises(newir.OptionError, match="no predictor 3"):
        pool.retrieve(3)


@pytest.mark.parametrize(
    ("name", "slots", "nothing"),
    [
        ("multiclass_nms", ["Out"], [0, 1]),
        ("multiclass_nms3", ["Out", "Index", "NmsRoisNum"], [0, 0, 0, 0]),
        ("matrix_nms", ["Out", "Index"], [0, 0, 0, 0]),
    ],
)
@pytest.mark.parametrize("new_ir", [True, False])
def test_lod_divides_detections_among_images(tmp_path, name, slots, nothing, new_ir):
    found = np.tile(np.array([[0, 0, 1, 1], [2, 2, 3, 3]], "float32"), (3, 1, 1))
    scores = np.array([[[0.9, 0.8]], [[0, 0]], [[0, 0.7]]], "float32")
    legacy, attrs = Legacy(), {"score_threshold": 0.5, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}
    rows = np.ravel(legacy.op(name, {"BBoxes": found, "Scores": scores}, slots, **attrs)).tolist()[0]
    scaled = legacy.op("scale", {"X": rows})  # as exporters add before each fetch
    with newir.flags_guard({"FLAGS_enable_new_ir_in_executor": new_ir}):
        predictor = create_predictor(Config(legacy.fetch(scaled).save(tmp_path), ""))
    assert predictor.get_output_names() == [scaled]
    for factor, offsets in [(1, [0, 2, 2, 3]), (0, nothing)]:
        assert len(predictor.run([found, scores * factor])) == 1
        assert predictor.get_output_handle(scaled).lod() == [offsets]


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda predictor: predictor.run(), newir.FeedError, "'x' has no data"),
        (lambda predictor: predictor.get_output_handle("y").copy_to_cpu(), newir.FeedError, "'y' has no data"),
        (lambda predictor: predictor.get_input_handle("z"), newir.FeedError, r"inputs are \['x'\]"),
        (lambda predictor: predictor.run([]), newir.FeedError, "one array for each"),
        (lambda predictor: predict(predictor, random(4, 3)), newir.FeedError, "must be float32"),
        (lambda predictor: predict(predictor, [1.0]), TypeError, "NumPy array"),
        (lambda predictor: predictor.get_input_handle("x").set_lod([0, 1]), newir.FeedError, "for each level"),
        (lambda _: create_predictor(Config()), newir.OptionError, "names no model"),
        (lambda _: Config().set_model_buffer(b"ab", 3, b"", 0), newir.OptionError, "cannot have the size 3"),
    ],
)
def test_misuse(files, misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(create_predictor(Config(*files)))
