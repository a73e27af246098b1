# Needs only Python 3.11+ and make. Everything is installed into $(VENV) or .work/.
PYTHON ?= python3
MEDIAPIPE_BASE ?= $(PYTHON)
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := .work/lowest
TORCH := .work/torch
OPTIMUM := .work/optimum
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
export ORT_DISABLE_TELEMETRY := 1

PYTEST := $(BIN)/pytest -n auto --dist worksteal
WITH_SERVERS := PATH="$$PATH:$(CURDIR)/.work/seaweedfs/bin"
# LiteRT's GPU accelerator, on Mesa's software Vulkan.
ON_GPU := VK_ICD_FILENAMES="$(MESA)/share/vulkan/icd.d/lvp_icd.$$(uname -m).json" \
	LD_LIBRARY_PATH="$(MESA)/lib" MESA_SHADER_CACHE_DIR="$(MESA)/shaders" LP_NUM_THREADS=1
# Small models spend their time compiling shaders, which these settings halve.
QUICK_SHADERS := GALLIVM_PERF=nopt LP_NATIVE_VECTOR_WIDTH=128
from_hub = $(patsubst %,$(TRANSFORMERS)/legacy/%.onnx,$(1))

.PHONY: models test lint fuzz clean help
.PHONY: test-sweeps test-services test-lowest test-corpus test-zoo
.PHONY: test-gpu test-gpu-zoo test-arm test-coreml test-coreai tables bench

# `make help` prints the lines that start with two hashes.
## Every day. ARGS passes flags on, as in: make test ARGS="-k pool"

## models: Build models/ into build/
models: $(VENV)/.base
	$(BIN)/invoke build-models

## test: Run the suite, in under five minutes
test: $(VENV)/.test
	$(PYTEST) $(ARGS)

## lint: Run ruff and mypy
lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

## fuzz: Run random graphs on every back end. ARGS is how many, and the first seed
fuzz: $(VENV)/.test
	$(BIN)/python -m tests.conformance.fuzz $(ARGS)

## clean: Remove what `make models` built
clean: $(VENV)/.base
	$(BIN)/invoke clean-models

## help: Print this list
help:
	@sed -n 's/^## //p' Makefile | awk -F': ' \
		'/^[a-z-]+: / { printf "  %-16s%s\n", $$1, substr($$0, length($$1) + 3); next } 1'

## Longer suites

## test-sweeps: The long series, such as ONNX's official cases and damaged artifacts
test-sweeps: $(VENV)/.test
	$(PYTEST) -m "sweep and not (gpu or arm)" $(ARGS)

## test-services: The report in Chromium, remote caches, Dask and installing (see .ci/install-servers)
test-services: $(VENV)/.test $(VENV)/.test-report $(VENV)/.test-remote
	$(WITH_SERVERS) $(BIN)/pytest -n 2 --dist loadfile -m services \
		tests/remote tests/report tests/frontends $(ARGS)

# These tests lean on the dependencies most. One is left out: it is judged by onnx's reference
# evaluator, which pads SAME_LOWER wrongly in 1.18. So is Core AI, which needs a later numpy.
## test-lowest: Part of the suite with the oldest dependencies. Needs the same servers
test-lowest: $(LOWEST)/.installed
	$(WITH_SERVERS) $(LOWEST)/bin/pytest -n 2 --dist loadfile -m "not sweep" \
		tests/release/test_stored_project.py tests/encoding tests/readers/test_onnx.py \
		tests/networks/test_example_models.py tests/frontends/test_tasks.py \
		tests/frontends/test_watch.py tests/remote/test_nginx.py tests/remote/test_s3.py \
		tests/remote/test_dask.py::test_the_bytes_are_those_of_a_local_build \
		-k "not wherever_onnxruntime_shifts and not aimodel and not coreai" $(ARGS)

## test-corpus: Every public network in ../shared/corpus, in every target, in over an hour
test-corpus: $(VENV)/.test
	$(PYTEST) -m corpus tests/networks tests/tflite $(ARGS)

## test-zoo: torchvision's networks, published transformers and voices, and MediaPipe. Takes over 10 GB
test-zoo: $(VENV)/.test $(ZOO)/.exported $(TRANSFORMERS)/.exported $(TORCH)/.installed \
		$(TRANSFORMERS)/onnxruntime/.exported $(MEDIAPIPE)/.installed $(OPTIMUM)/.installed \
		$(call from_hub,piper_ljspeech piper_john kokoro)
	POOLBUILD_ZOO=$(ZOO) POOLBUILD_TRANSFORMERS=$(TRANSFORMERS) \
		OPTIMUM_CLI="$(CURDIR)/$(OPTIMUM)/bin/optimum-cli" \
		PYTORCH_PYTHON="$(CURDIR)/$(TORCH)/bin/python" MEDIAPIPE_PYTHON=$(MEDIAPIPE)/bin/python \
		$(BIN)/pytest -n auto -m zoo tests/networks tests/decoders tests/apps $(ARGS)

## One back end

## test-gpu: TFLite on a software GPU. Needs micromamba
test-gpu: $(VENV)/.test .work/mesa/.installed
	$(ON_GPU) $(QUICK_SHADERS) $(PYTEST) -m "gpu and not zoo" tests/gpu tests/conformance $(ARGS)

## test-gpu-zoo: torchvision's networks and published transformers on that GPU
test-gpu-zoo: $(VENV)/.test .work/mesa/.installed $(ZOO)/.exported $(TRANSFORMERS)/.exported
	$(ON_GPU) POOLBUILD_ZOO=$(ZOO) POOLBUILD_TRANSFORMERS=$(TRANSFORMERS) \
		$(BIN)/pytest -n auto -m "gpu and zoo" tests/gpu $(ARGS)

## test-arm: LiteRT and MNN on ARM, and building there, under qemu (Debian; see .ci/install-arm)
test-arm: $(VENV)/.test .work/arm/.installed
	$(BIN)/pytest -m arm tests/arm tests/conformance $(ARGS)

## test-coreml: Core ML, in Apple's runtime on a Mac and in our evaluator elsewhere
test-coreml: $(VENV)/.test
	$(BIN)/pytest -n auto -m "not (gpu or arm)" tests/conformance tests/targets tests/verify \
		-k "mlpackage or mlmodel or half_precision" $(ARGS)

## test-coreai: Core AI, in Apple's runtime
test-coreai: $(VENV)/.test
	$(BIN)/pytest -n auto -m "not (gpu or arm)" tests/conformance tests/targets tests/verify tests/encoding \
		-k "aimodel or coreai" $(ARGS)

## The manual

## tables: Write the manual's tables of ops, faults, flags and make targets
tables: $(VENV)/.test
	$(BIN)/python -m scripts.manual_tables

## bench: Measure the tables of docs/performance.md, or those that ARGS names
bench: $(VENV)/.test
	$(BIN)/python -m benchmarks $(ARGS)

# What the targets above install and export.

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Every extra below in one step, which is much quicker than one at a time.
$(VENV)/.all: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test,lint,test-remote,test-report]"
	$(BIN)/python -m compileall -q poolbuild
	touch $(addprefix $(VENV)/.,all base test lint test-remote test-report)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q poolbuild
	touch $@

$(addprefix $(VENV)/.,test lint test-remote test-report): $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	$(BIN)/python -m compileall -q poolbuild
	touch $@

$(LOWEST)/.installed: pyproject.toml scripts/lowest_bounds.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) scripts/lowest_bounds.py >$(LOWEST)/requirements.txt
	$(LOWEST)/bin/python -m pip install --quiet --requirement $(LOWEST)/requirements.txt --editable .
	touch $@

.work/mesa/.installed:
	micromamba create -y -q -p "$(MESA)" -c conda-forge "mesalib=26.2" libvulkan-loader
	touch $@

# It has the same versions as $(VENV), so it is made again when that changes.
.work/arm/.installed: .ci/install-arm $(VENV)/.test
	.ci/install-arm $(BIN)/python
	touch $@

$(TORCH)/.installed:
	$(PYTHON) -m venv $(TORCH)
	$(TORCH)/bin/python -m pip install --quiet torch==2.14.1 torchvision==0.29.1 \
		"transformers>=5,<6" timm onnx onnxscript safetensors huggingface_hub
	touch $@

# Optimum needs transformers 4, so it has an environment of its own, which borrows PyTorch.
SITE_PACKAGES := -c 'import site; print(site.getsitepackages()[0])'
$(OPTIMUM)/.installed: | $(TORCH)/.installed
	$(TORCH)/bin/python -m venv $(OPTIMUM)
	$(TORCH)/bin/python $(SITE_PACKAGES) > "$$($(OPTIMUM)/bin/python $(SITE_PACKAGES))/torch.pth"
	$(OPTIMUM)/bin/python -m pip install --quiet optimum-onnx==0.1.0 onnxruntime
	touch $@

# Later versions hold a usage logger. This one needs protobuf 4, and Python 3.12 or earlier.
$(MEDIAPIPE)/.installed:
	$(MEDIAPIPE_BASE) -m venv $(MEDIAPIPE)
	$(MEDIAPIPE)/bin/python -m pip install --quiet mediapipe==0.10.14
	touch $@

# torchvision's networks from both PyTorch exporters.
$(ZOO)/.exported: | $(TORCH)/.installed
	$(TORCH)/bin/python $(EXPORT_ZOO) $(ZOO)/legacy $(NETWORKS)
	$(TORCH)/bin/python $(EXPORT_ZOO) $(ZOO)/dynamo $(NETWORKS:=:dynamo)
	touch $@

# Published models from both PyTorch exporters: about 2 GB of downloads, and 5 GB of files.
$(TRANSFORMERS)/.exported: | $(TORCH)/.installed
	$(TORCH)/bin/python $(EXPORT_MODERN) $(TRANSFORMERS)/legacy minilm minilm_quantized crnn ssdlite \
		$(EXPORTED)
	$(TORCH)/bin/python $(EXPORT_MODERN) $(TRANSFORMERS)/dynamo $(EXPORTED:=:dynamo)
	touch $@

# Two of them again, after onnxruntime's optimiser and onnxruntime-genai's builder.
$(TRANSFORMERS)/onnxruntime/.exported: | $(TORCH)/.installed
	$(TORCH)/bin/python -m pip install --quiet onnxruntime onnxruntime-genai==0.18.0
	$(TORCH)/bin/python scripts/export_onnxruntime.py $(@D)
	touch $@

# A benchmark asks for the networks that it needs.
$(ZOO)/legacy/%.onnx: | $(TORCH)/.installed
	$(TORCH)/bin/python $(EXPORT_ZOO) $(@D) $*

$(TRANSFORMERS)/legacy/%.onnx: | $(TORCH)/.installed
	$(TORCH)/bin/python $(EXPORT_MODERN) $(@D) $*

$(TRANSFORMERS)/dynamo/%.onnx: | $(TORCH)/.installed
	$(TORCH)/bin/python $(EXPORT_MODERN) $(@D) $*:dynamo
