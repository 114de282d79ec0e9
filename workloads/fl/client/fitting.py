"""Trying a model on a few real samples, before the first round."""

import logging
import re
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from fednode.core.contract import Context
from fednode.core.errors import InputError, ShareableInputError, UserCodeError, is_out_of_memory
from fednode.core.modules import is_reference
from fednode.workloads.exclusive import exclusively
from fednode.workloads.federation.data.items import Batch
from fednode.workloads.fl import messages as m
from fednode.workloads.fl.client.building import new_model, takes_shape_and_classes
from fednode.workloads.fl.client.fusion_check import why_not_fused
from fednode.workloads.fl.client.objectives import Objective, objective_for
from fednode.workloads.fl.client.samples.presenting import called, possible_calls
from fednode.workloads.fl.client.samples.sources import Source, TextSource, open_sources
from fednode.workloads.fl.client.trainers.record_gradients import opacus_agrees
from fednode.workloads.nets.accelerated import accelerating
from fednode.workloads.nets.tensors import ModelTensors
from fednode.workloads.user_code import accepts, blaming, own_frames

log = logging.getLogger(__name__)

SAMPLES = 2
MOST_FUSED_BYTES = 2**26  # of a user's weights; checking the fused form holds them a dozen times
LAYOUT_TOLERANCE = 1e-3  # of the largest output; batch norm over two samples magnifies rounding

_ABOUT_SHAPE_OR_TYPE = re.compile(
    r"shape|size|dimension|channels|expected .*input|type|out of range|\dD", re.IGNORECASE
)


def fit(args: m.FitArgs, context: Context) -> m.Fit:
    spec = args.model
    source = next(open_sources(args.samples, spec, context, "cpu"))
    if isinstance(source, TextSource):  # the memory that is measured must not depend on, or tell of, these texts
        source = source.untrimmed
    with exclusively(0):
        try:
            with blaming("reading a batch of the data"):
                batch = source.batch(np.resize(source.held, SAMPLES))
            _check_labels(spec, batch)
        except (ShareableInputError, UserCodeError):
            if args.built_in_loop or args.built_in_test:
                raise
            return m.Fit()  # the user's functions take any items
        try:
            model = new_model(spec, context)
        except InputError:
            raise
        except Exception as error:
            return _failed_to_build(error, spec, context)
        if not any(weight.requires_grad for weight in model.parameters()):
            raise ShareableInputError(f"{spec.architecture} has no trainable parameters")
        calls = [call for call in possible_calls(batch.inputs) if _binds(model, batch.inputs, call)]
        misfits = []
        for call in calls or possible_calls(batch.inputs):
            found = _tried(model, batch, args.replace(model=spec.replace(call=call)), context)
            if not found.misfit:
                found = found.replace(channels_last=_takes_channels_last(model, batch.inputs, call))
                found = _with_fusing(found, model, source, args, context)
                if args.per_record and found.unfused_because:
                    found = found.replace(suits_opacus=_suits_opacus(model, source, spec.replace(call=call), context))
                return found
            misfits.append(found)
    return misfits[0]


def _failed_to_build(error: Exception, spec: m.ModelSpec, context: Context) -> m.Fit:
    """A class such as `Net(features, hidden=32)` accepts two arguments, but does not mean the shape and the classes."""
    name = spec.architecture
    failure = _misfit(error, f"building {name}", is_shareable=True)
    if spec.pretrained or not is_reference(name) or not takes_shape_and_classes(name, context):
        return failure
    advice = (
        f"{name} was called with (shape, classes), here ({spec.shape}, {spec.classes}). "
        "If its arguments mean something else, name a function that builds it"
    )
    return failure.replace(misfit=f"{failure.misfit}\n{advice}")


def _binds(model: nn.Module, inputs: Any, call: m.Call) -> bool:
    try:
        return bool(called(lambda *given, **named: accepts(model.forward, *given, **named), inputs, call))
    except ValueError:  # a scripted module has no signature
        return True


def _check_labels(spec: m.ModelSpec, batch: Batch) -> None:
    """A mistake that would train without an error, and teach nothing."""
    inputs, labels = batch
    if labels is None:
        return
    is_copy = isinstance(inputs, Tensor) and inputs.shape == labels.shape and bool((inputs == labels).all())
    if spec.kind == "language_model" and is_copy and len(labels.unique()) > 1:
        raise ShareableInputError(
            "the labels equal the samples, but should be the tokens that follow; or give no labels"
        )


def _tried(model: nn.Module, batch: Batch, args: m.FitArgs, context: Context) -> m.Fit:
    spec = args.model
    objective = objective_for(spec, context)
    output = None
    try:
        output, activation_bytes = _measured(model, batch.inputs, spec.call)
        found = m.Fit(call=spec.call, activation_bytes=activation_bytes)
        if args.built_in_test:
            found = _scored(found, objective, output, batch.labels)
        if args.built_in_loop:
            try:
                output = called(model.train(), batch.inputs, spec.call)
            except Exception as error:
                if is_out_of_memory(error) or _is_about_fit(error):
                    raise
                return found  # the first round meets it again, and names the client
            found = _scored(found, objective, output, batch.labels)
    except ShareableInputError as error:
        return m.Fit(misfit=str(error), note="" if isinstance(output, Tensor | None) else "it has several outputs")
    except Exception as error:
        if context.site and (made_up := _error_on_zeros(model, batch.inputs, spec.call)):
            return _misfit(made_up, _subject(spec), is_shareable=True)
        return _misfit(error, _subject(spec), is_shareable=not context.site)
    return found


def _measured(model: nn.Module, inputs: Any, call: m.Call) -> tuple[Any, int]:
    """The output in evaluation mode, and the bytes of activations for each sample."""
    sizes = [_bytes_in(inputs)]
    leaves = [layer for layer in model.modules() if next(layer.children(), None) is None]
    hooks = [
        layer.register_forward_hook(lambda _, given, output: sizes.append(_bytes_in(output)))
        for layer in leaves
        if not isinstance(layer, torch.jit.ScriptModule)
    ]
    try:
        with torch.no_grad():
            output = called(model.eval(), inputs, call)
    finally:
        for hook in hooks:
            hook.remove()
    return output, max(1, sum(sizes) // SAMPLES)


def _bytes_in(value: Any) -> int:
    return sum(leaf.numel() * leaf.element_size() for leaf in tree_leaves(value) if isinstance(leaf, Tensor))


def _scored(found: m.Fit, objective: Objective, output: Any, labels: Tensor | None) -> m.Fit:
    losses = objective.losses(output, objective.targets(labels))
    if objective.own_loss and not isinstance(output, Tensor) and losses.requires_grad:
        return found  # in training, the user's loss alone reads the outputs
    scores = objective.scores(output, SAMPLES)
    if scores.requires_grad and not losses.requires_grad:
        raise ShareableInputError(f"{objective.model.loss} should return one loss for each sample, with its gradient")
    if not isinstance(output, Tensor):
        found = found.replace(
            note=f"of its outputs, the one of the shape [samples, {str(list(scores.shape[1:]))[1:]} is scored"
        )
    return found.replace(outputs=objective.width(scores))


def _error_on_zeros(model: nn.Module, inputs: Any, call: m.Call) -> Exception | None:
    """Such an error cannot quote a site's samples."""
    if not all(isinstance(leaf, Tensor) for leaf in tree_leaves(inputs)):
        return None
    try:
        called(model.eval(), tree_map_only(Tensor, torch.zeros_like, inputs), call)
    except Exception as error:
        error.__context__ = None
        return error if _is_about_fit(error) else None
    return None


def _subject(spec: m.ModelSpec) -> str:
    return f"{spec.architecture} does not fit samples of shape {list(spec.shape)}"


def _is_about_fit(error: Exception) -> bool:
    kinds = RuntimeError | ValueError | IndexError | AssertionError
    return isinstance(error, kinds) and bool(_ABOUT_SHAPE_OR_TYPE.search(str(error)))


def _misfit(error: Exception, subject: str, is_shareable: bool) -> m.Fit:
    if is_out_of_memory(error):
        raise error
    if not is_shareable:
        log.warning("trying the model on this site's samples failed:\n%s", own_frames(error))
        text = "the model failed at a site with private data; the details are in that node's log"
        return m.Fit(misfit=text, crashed=not _is_about_fit(error))
    if _is_about_fit(error):
        return m.Fit(misfit=f"{subject}: {error}")
    return m.Fit(misfit=f"trying the model before the first round failed:\n{own_frames(error)}", crashed=True)


def _takes_channels_last(model: nn.Module, inputs: Any, call: m.Call) -> bool:
    """Whether it gives the same outputs in training and in evaluation, with its images' channels last."""
    if not any(weight.dim() == 4 for weight in model.parameters()):
        return False

    def outputs(channels_last: bool) -> list[Tensor]:
        found = []
        for training in (False, True):
            with exclusively(0), accelerating("cpu", channels_last):
                output = called(model.train(training), tree_map_only(Tensor, torch.clone, inputs), call)
            found += [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor)]
        if differentiable := [leaf.abs().sum() for leaf in found[-1:] if leaf.requires_grad]:
            torch.autograd.backward(differentiable)  # a checkpoint runs part of the model again
        return [leaf.detach() for leaf in found]

    start = {name: values.clone() for name, values in ModelTensors(model).values().items()}
    try:
        expected = outputs(channels_last=False)
        for name, values in ModelTensors(model).values().items():
            values.copy_(start[name])
        pairs = zip(outputs(channels_last=True), expected, strict=True)
        return all((found - wanted).abs().max() <= LAYOUT_TOLERANCE * wanted.abs().max() for found, wanted in pairs)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return False


def _with_fusing(found: m.Fit, model: nn.Module, source: Source, args: m.FitArgs, context: Context) -> m.Fit:
    if not args.built_in_loop:
        return found
    is_large = sum(weight.nbytes for weight in model.parameters()) > MOST_FUSED_BYTES
    if is_large and is_reference(args.model.architecture) and not args.must_fuse:
        return found.replace(unfused_because="it is too large to gain from fusing")
    return found.replace(unfused_because=why_not_fused(args.model.replace(call=found.call), source, context))


def _suits_opacus(model: nn.Module, source: Source, spec: m.ModelSpec, context: Context) -> bool:
    if ModelTensors(model).batch_norms:  # which is refused once the model's tensors are known
        return False
    objective = objective_for(spec, context)
    with blaming("privacy.per_record, trying the model on single records"):
        inputs, labels = source.batch(np.resize(source.held, SAMPLES + 1))
        return opacus_agrees(model, objective, inputs, objective.targets(labels))
