"""`ort-ascend serve`: the Open Inference Protocol over REST and gRPC, on the kserve package.

A request passes from `rest` or `grpc_service` to a `model`, which checks it against its `signature` and gives it to
its `scheduler`, whose threads call the `runner`. `server` owns the ports and the shutdown.
"""
