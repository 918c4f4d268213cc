"""ATen's TensorIterator as pure planning: metadata in, a plan and its reasons out."""
