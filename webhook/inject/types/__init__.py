"""One module for each thing that a container can get. Each turns a model into an Injection."""
