"""The model directory, and inference with ONNX Runtime."""
