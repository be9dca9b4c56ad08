apiVersion: v2
name: thinkrelay
description: Routers, and pools of vLLM or SGLang for any number of models.
version: 0.2.0
appVersion: 0.2.0
# Engines run as sidecars, and routers use the sleep action.
kubeVersion: ">=1.30.0-0"
