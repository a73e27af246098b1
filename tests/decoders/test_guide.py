"""The guide's Python, on a small decoder."""

from poolbuild import build_models
from tests.support.decoders import greedy_tokens, guides_python, saved


def test_it_generates_the_sources_tokens_after_a_padded_prefill(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    source = saved(tmp_path / "models", "chat")
    (tmp_path / "poolbuild.toml").write_text('targets = ["tflite"]\ndecoder = { context = 160 }')
    monkeypatch.chdir(tmp_path)
    assert build_models(root=tmp_path).ok
    exec(guides_python()[0], guide := {})
    for prompt in ([3], [*range(50), *range(20)]):
        expected = greedy_tokens(source, prompt, 50)
        assert list(guide["generate"](prompt, 50)) == expected and len(set(expected)) > 3
