"""Run a program on a GPU: where its values live, which ops have tuned kernels, and the steps that launch them."""
