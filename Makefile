# Needs only Python 3.11+ and make. Everything is installed into $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := .work/lowest
TORCH := .work/torch
MEDIAPIPE := .work/mediapipe
MESA := $(CURDIR)/.work/mesa
ZOO ?= .work/zoo
EXPORT_ZOO ?= scripts/export_zoo.py
NETWORKS := resnet50 squeezenet1_1 densenet121 googlenet inception_v3 mobilenet_v2 \
	mobilenet_v3_large efficientnet_b0 shufflenet_v2_x1_0 s3d r3d_18 resnet18 \
	lraspp_mobilenet_v3_large
TRANSFORMERS ?= .work/transformers
EXPORT_MODERN ?= scripts/export_transformers.py
EXPORTED := distilbert distilgpt2 smollm2 whisper_encoder whisper_decoder wav2vec2 dinov2 detr \
	convnext mobilevit efficientvit swin
APPS ?= $(wildcard $(foreach app,dtln-1 silero-vad ppocr-rec-en,../shared/corpus/apps/$(app)/*.onnx))
export ORT_DISABLE_TELEMETRY := 1

.PHONY: models example-models test test-coreml test-corpus test-zoo zoo bench bench-runtimes
.PHONY: transformers test-transformers bench-transformers bench-recurrent bench-quantized
.PHONY: test-remote test-report test-install test-lowest test-gpu test-gpu-zoo bench-engine lint clean
.PHONY: test-export test-mediapipe test-coreai test-sweeps fuzz install-all

models: $(VENV)/.base
	$(BIN)/invoke build-models

example-models: $(VENV)/.test
	$(BIN)/python -m scripts.example_models models

test: $(VENV)/.test
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

# The recorded pools and ONNX's official cases in every target, and other long series.
test-sweeps: $(VENV)/.test
	$(BIN)/pytest -n auto --dist worksteal -m sweep $(ARGS)

# Random graphs on every back end. ARGS is how many, and the first seed.
fuzz: $(VENV)/.test
	$(BIN)/python -m tests.conformance.fuzz $(ARGS)

# On a Mac these run in Apple's runtime. Elsewhere they run in our evaluator.
test-coreml: $(VENV)/.test
	$(BIN)/pytest -n auto -m "" tests/conformance tests/targets tests/verify \
		-k "mlpackage or mlmodel or half_precision" $(ARGS)

# In Apple's runtime, on Linux too.
test-coreai: $(VENV)/.test
	$(BIN)/pytest -n auto -m "" tests/conformance tests/targets tests/verify tests/encoding \
		-k "aimodel or coreai" $(ARGS)

# Needs Chromium.
test-report: $(VENV)/.test $(VENV)/.test-report
	$(BIN)/pytest -m browser tests/report $(ARGS)

# Needs nginx with its DAV module, and SeaweedFS's `weed`: see .ci/install-servers.
test-remote: $(VENV)/.test $(VENV)/.test-remote
	PATH="$$PATH:$(CURDIR)/.work/seaweedfs/bin" $(BIN)/pytest -n 2 --dist loadfile -m servers tests/remote $(ARGS)

# With the oldest version of each dependency that pyproject.toml allows, the tests that lean on
# them most. Needs the servers of test-remote. One test is left out: it is judged by onnx's
# reference evaluator, which pads SAME_LOWER wrongly in 1.18. So is Core AI, which needs a later numpy.
test-lowest: $(LOWEST)/.installed
	PATH="$$PATH:$(CURDIR)/.work/seaweedfs/bin" $(LOWEST)/bin/pytest -n 2 --dist loadfile -m "not sweep" \
		tests/release/test_stored_project.py tests/encoding tests/readers/test_onnx.py \
		tests/networks/test_example_models.py tests/frontends/test_tasks.py \
		tests/frontends/test_watch.py tests/remote/test_nginx.py tests/remote/test_s3.py \
		tests/remote/test_dask.py::test_the_bytes_are_those_of_a_local_build \
		-k "not wherever_onnxruntime_shifts and not aimodel and not coreai" $(ARGS)

$(LOWEST)/.installed: pyproject.toml scripts/lowest_bounds.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) scripts/lowest_bounds.py >$(LOWEST)/requirements.txt
	$(LOWEST)/bin/python -m pip install --quiet --requirement $(LOWEST)/requirements.txt --editable .
	touch $@

# LiteRT's GPU accelerator, on Mesa's software Vulkan. Needs micromamba, to install that.
ON_GPU := VK_ICD_FILENAMES="$(MESA)/share/vulkan/icd.d/lvp_icd.$$(uname -m).json" \
	LD_LIBRARY_PATH="$(MESA)/lib" MESA_SHADER_CACHE_DIR="$(MESA)/shaders" LP_NUM_THREADS=1
# Small models spend their time compiling shaders, which these settings halve.
QUICK_SHADERS := GALLIVM_PERF=nopt LP_NATIVE_VECTOR_WIDTH=128

test-gpu: $(VENV)/.test .work/mesa/.installed
	$(ON_GPU) $(QUICK_SHADERS) $(BIN)/pytest -n auto --dist worksteal -m gpu tests/gpu $(ARGS)

test-gpu-zoo: $(VENV)/.test .work/mesa/.installed zoo
	$(ON_GPU) POOLBUILD_ZOO=$(ZOO) $(BIN)/pytest -n auto -m gpu_zoo tests/gpu $(ARGS)

.work/mesa/.installed:
	micromamba create -y -q -p "$(MESA)" -c conda-forge "mesalib=26.2" libvulkan-loader
	touch $@

test-corpus: $(VENV)/.test
	$(BIN)/pytest -n auto -m whole_corpus tests/networks $(ARGS)

test-zoo: $(VENV)/.test zoo
	POOLBUILD_ZOO=$(ZOO) $(BIN)/pytest -n auto -m zoo tests/networks $(ARGS)

# torchvision's networks from both PyTorch exporters. PyTorch takes several gigabytes.
zoo: $(ZOO)/.exported

$(ZOO)/.exported: | $(TORCH)/.installed
	$(TORCH)/bin/python $(EXPORT_ZOO) $(ZOO)/legacy $(NETWORKS)
	$(TORCH)/bin/python $(EXPORT_ZOO) $(ZOO)/dynamo $(NETWORKS:=:dynamo)
	touch $@

$(TORCH)/.installed:
	$(PYTHON) -m venv $(TORCH)
	$(TORCH)/bin/python -m pip install --quiet torch==2.14.1 torchvision==0.29.1 \
		"transformers>=5,<6" timm onnx onnxscript safetensors huggingface_hub
	touch $@

# A real PyTorch checkpoint, through `exports`.
test-export: $(VENV)/.test $(TORCH)/.installed
	PYTORCH_PYTHON="$(CURDIR)/$(TORCH)/bin/python" $(BIN)/pytest -m pytorch tests/apps $(ARGS)

test-mediapipe: $(VENV)/.test $(MEDIAPIPE)/.installed $(ZOO)/legacy/resnet18.onnx
	MEDIAPIPE_PYTHON=$(MEDIAPIPE)/bin/python POOLBUILD_ZOO=$(ZOO) \
		$(BIN)/pytest -m mediapipe tests/apps $(ARGS)

# Later versions hold a usage logger. This one needs protobuf 4, and Python 3.12 or earlier.
$(MEDIAPIPE)/.installed:
	$(PYTHON) -m venv $(MEDIAPIPE)
	$(MEDIAPIPE)/bin/python -m pip install --quiet mediapipe==0.10.14
	touch $@

# The benchmarks need only a few of the networks.
$(ZOO)/legacy/%.onnx: | $(TORCH)/.installed
	$(TORCH)/bin/python $(EXPORT_ZOO) $(@D) $*

$(TRANSFORMERS)/legacy/%.onnx: | $(TORCH)/.installed
	$(TORCH)/bin/python $(EXPORT_MODERN) $(@D) $*

$(TRANSFORMERS)/dynamo/%.onnx: | $(TORCH)/.installed
	$(TORCH)/bin/python $(EXPORT_MODERN) $(@D) $*:dynamo

from_zoo = $(patsubst %,$(ZOO)/legacy/%.onnx,$(1))
from_hub = $(patsubst %,$(TRANSFORMERS)/legacy/%.onnx,$(1))

test-transformers: $(VENV)/.test transformers
	POOLBUILD_TRANSFORMERS=$(TRANSFORMERS) $(BIN)/pytest -n auto -m transformers tests/networks $(ARGS)

# Published models from both PyTorch exporters: about 2 GB of downloads, and 5 GB of files.
transformers: $(TRANSFORMERS)/.exported

$(TRANSFORMERS)/.exported: | $(TORCH)/.installed
	$(TORCH)/bin/python $(EXPORT_MODERN) $(TRANSFORMERS)/legacy minilm minilm_quantized crnn ssdlite \
		$(EXPORTED)
	$(TORCH)/bin/python $(EXPORT_MODERN) $(TRANSFORMERS)/dynamo $(EXPORTED:=:dynamo)
	touch $@

bench-transformers: $(VENV)/.test transformers
	$(BIN)/python -m benchmarks.runtime_transformers $(TRANSFORMERS)/legacy $(ARGS)

bench-recurrent: $(VENV)/.test $(call from_hub,crnn)
	$(BIN)/python -m benchmarks.runtime_recurrent $(TRANSFORMERS)/legacy/crnn.onnx $(APPS) $(ARGS)

bench-quantized: $(VENV)/.test $(call from_zoo,resnet18 resnet50) $(call from_hub,minilm smollm2)
	$(BIN)/python -m benchmarks.quantized_sizes $(TRANSFORMERS)/legacy
	$(BIN)/python -m benchmarks.quantized $(ZOO)/legacy $(TRANSFORMERS)/legacy $(ARGS)

bench: $(VENV)/.test $(call from_zoo,resnet50 densenet121 squeezenet1_1) \
		$(call from_hub,dinov2 smollm2) $(TRANSFORMERS)/dynamo/dinov2_224.onnx
	$(BIN)/python -m benchmarks.convert $(ZOO)/legacy $(TRANSFORMERS) $(ARGS)
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.ranges

bench-runtimes: $(VENV)/.test zoo
	$(BIN)/python -m benchmarks.runtime_mnn $(ZOO)/legacy
	$(BIN)/python -m benchmarks.runtime_litert $(ZOO)/legacy

# Installs this checkout's wheel, and its last commit by a git URL, into new environments.
test-install: $(VENV)/.test
	$(BIN)/pytest -m install tests/frontends/test_install.py

bench-engine: $(VENV)/.test
	$(BIN)/python -m pip install --quiet doit
	$(BIN)/python -m benchmarks.noop
	$(BIN)/python -m benchmarks.watch

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

clean: $(VENV)/.base
	$(BIN)/invoke clean-models

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Every extra below in one step, which is much quicker than one at a time.
install-all: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test,lint,test-remote,test-report]"
	$(BIN)/python -m compileall -q poolbuild
	touch $(addprefix $(VENV)/.,base test lint test-remote test-report)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q poolbuild
	touch $@

$(addprefix $(VENV)/.,test lint test-remote test-report): $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	$(BIN)/python -m compileall -q poolbuild
	touch $@
