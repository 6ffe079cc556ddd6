# Paper 1's model at its exact sizes, for a tenth of its epochs, from the hub's ResNet-50:
# veilcap train tests/benchmarks/paper-brief.yaml --profile paper --data DIR -o OUT
corpus: flickr8k
weights: hub
epochs: 5
