"""Float exports from the published PyTorch weights, with the inputs and outputs that Optimum gives them."""

from pathlib import Path

import torch
import transformers

from .catalog import Model, feeds, lookup


class _Flat(torch.nn.Module):
    """Takes and returns plain tensors, as the exporter needs."""

    def __init__(self, model: Model, input_names: list[str]) -> None:
        super().__init__()
        self.model = _load(model)
        self.cache = model.cache
        self.input_names = input_names

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        inputs = dict(zip(self.input_names, tensors, strict=True))
        if self.cache is None:
            return (self.model(**inputs)[0],)
        past = [inputs.pop(name) for name in self.cache.names("past_key_values")]
        cache = transformers.DynamicCache()
        for index in range(self.cache.layers):
            layer = transformers.DynamicLayer()
            layer.lazy_initialization(past[2 * index], past[2 * index + 1])
            # Assigned, because `update` would leave a concatenation with an empty tensor in the graph.
            layer.keys, layer.values = past[2 * index], past[2 * index + 1]
            cache.layers.append(layer)
        logits = self.model(**inputs, past_key_values=cache, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def _load(model: Model) -> torch.nn.Module:
    loader = {
        "decoder": transformers.AutoModelForCausalLM,
        "image": transformers.AutoModelForImageClassification,
    }.get(model.kind, transformers.AutoModel)
    loaded = loader.from_pretrained(model.repository, dtype=torch.float32, attn_implementation="eager")
    loaded.config.use_cache = False
    return loaded.encoder if model.kind == "audio" else loaded


def _dynamic_axes(model: Model, names: list[str]) -> dict[str, dict[int, str]]:
    if model.kind in ("image", "audio"):
        return {name: {0: "batch"} for name in names}
    axes = {name: {0: "batch", 1: "length"} for name in names}
    if model.cache:
        axes["attention_mask"] = {0: "batch", 1: "total_length"}
        axes |= {name: {0: "batch", 2: "past_length"} for name in model.cache.names("past_key_values")}
        axes |= {name: {0: "batch", 2: "total_length"} for name in model.cache.names("present")}
    return axes


def export(name: str, destination: Path) -> None:
    model = lookup(name)
    example = feeds(name, batch=2, length=7, past=3)
    if "attention_mask" in example:
        example["attention_mask"][1, -2:] = 0  # without padding the trace could drop the mask
    inputs = list(example)
    outputs = ["logits" if model.kind in ("decoder", "image") else "last_hidden_state"]
    if model.cache:
        outputs += model.cache.names("present")
    with torch.no_grad():
        torch.onnx.export(
            _Flat(model, inputs).eval(),
            tuple(torch.from_numpy(array) for array in example.values()),
            str(destination),
            input_names=inputs,
            output_names=outputs,
            dynamic_axes=_dynamic_axes(model, inputs + outputs),
            opset_version=17,
            dynamo=False,
        )
