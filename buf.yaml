version: v2
modules:
  - path: proto
    includes: [proto/thinkrelay/v1]
lint:
  use: [STANDARD, COMMENTS]
breaking:
  use: [FILE]
