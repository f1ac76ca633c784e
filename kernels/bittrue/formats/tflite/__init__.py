"""The .tflite format."""
