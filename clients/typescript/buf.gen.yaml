version: v2
clean: true
inputs:
  - directory: ../../protos
    exclude_paths: [../../protos/shiponce/v1/orchestrator.proto]
plugins:
  - local: protoc-gen-es
    out: src/gen
    opt: [target=ts, import_extension=js]
