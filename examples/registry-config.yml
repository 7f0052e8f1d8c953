# docker-registry's own config, for registry.yaml. That sets the port and the folder.
version: 0.1
storage:
  filesystem: {}
