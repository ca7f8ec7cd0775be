#!/bin/sh
# How the release wrote the files in this folder.
set -e
python -m gepass run policy.ge model.onnxtxt --json -o labelled.onnx --split pieces > report.json
python -m gepass run experts.ge ge_proto_experts.txt -o experts.air
python -m gepass run chip.ge experts.air --json > experts.json
python -m gepass run policy.ge labelled.onnx --json > labelled.json
