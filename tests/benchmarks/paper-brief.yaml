# Paper 1's model at its exact sizes, for a tenth of its epochs:
# veilcap train tests/benchmarks/paper-brief.yaml --profile paper --data DIR -o OUT
corpus: flickr8k
epochs: 5
