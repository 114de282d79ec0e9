"""From a job to a call in the workload's task module, and from its end to an outcome."""

import logging
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any, get_type_hints

from fednode.core import jobs
from fednode.core.contract import Nothing
from fednode.core.errors import Disconnected, InputError, RunError, ShareableInputError, is_out_of_memory
from fednode.core.jobs import Failure, Job, Outcome
from fednode.core.values import Record, flatten, unpack
from fednode.node import determinism
from fednode.node.context import TaskContext
from fednode.node.site_log import describe_result

log = logging.getLogger(__name__)


def run_job(job: Job, module: ModuleType, shards: dict[str, Any], context: TaskContext, slot: int) -> Outcome:
    """Raises only Disconnected, when a blob could not be fetched."""
    start = time.perf_counter()
    payload = b""
    failure = Failure.NONE
    message = ""
    state = context.site.state if context.site else None
    on_gpu = context.device != "cpu"
    if on_gpu:
        determinism.listen()
    try:
        result = flatten(_call(job, module, shards, context))
        packed = result.to_bytes()
        if state:
            state.note(describe_result(job.name, result, len(packed), context.new_blobs))
        payload = packed
        if on_gpu:
            context.inexact_reasons += determinism.reasons_heard()
    except Disconnected:
        raise
    except (Exception, SystemExit) as error:
        failure, message = _describe_failure(error, job, private=context.site is not None)
        if state:
            with suppress(OSError, InputError):  # which may be the failure itself
                state.note(f"sent the failure of {job.name}: {message}")
    return Outcome(
        job.number,
        job.epoch,
        payload,
        {} if failure else context.new_blobs,
        failure,
        message,
        tuple(context.inexact_reasons),
        seconds=time.perf_counter() - start,
        fetch_seconds=context.fetch_seconds,
        slot=slot,
    )


def _call(job: Job, module: ModuleType, shards: dict[str, Any], context: TaskContext) -> Record:
    args = unpack(job.payload)
    result: Record = Nothing()
    if not job.shard:
        function = _exported(module, job.function)
        result = function(_validated(function, "args", args), context)
    elif job.function in (jobs.CREATE, jobs.RESTORE):
        kind = _exported(module, jobs.shard_kind(job.shard))
        if job.function == jobs.CREATE:
            shards[job.shard] = kind.create(_validated(kind.create, "args", args), context)
        else:
            create_args = _validated(kind.restore, "args", args[0])
            snapshot = _validated(kind.restore, "snapshot", args[1])
            shards[job.shard] = kind.restore(create_args, snapshot, context)
    elif job.function == "snapshot":
        result = shards[job.shard].snapshot(context)
    elif job.function.startswith("_"):
        raise LookupError(f"{job.function} is not a task")
    else:
        method = getattr(type(shards[job.shard]), job.function)
        result = method(shards[job.shard], _validated(method, "args", args), context)
    return result


def _exported(module: ModuleType, name: str) -> Any:
    if name not in module.__all__:
        raise LookupError(f"{module.__name__}.__all__ does not list {name}")
    return getattr(module, name)


def _validated(function: Callable[..., Any], parameter: str, plain: Any) -> Any:
    return _annotations(function)[parameter].model_validate(plain)


_annotations = cache(get_type_hints)


def _describe_failure(error: BaseException, job: Job, private: bool) -> tuple[Failure, str]:
    kind = Failure.MEMORY if is_out_of_memory(error) else Failure.EXCEPTION
    if isinstance(error, InputError):
        kind = Failure.INPUT
        text = str(error)
    elif isinstance(error, RunError):
        text = str(error)
    elif kind is Failure.MEMORY:
        text = "".join(traceback.format_exception_only(error)).strip()
    else:
        text = "".join(traceback.format_exception(error)).strip()
    if not private:
        return kind, text
    if isinstance(error, ShareableInputError):
        log.error("%s", text)
        return kind, text
    # Any message, even an exception's class name, may be made from samples. It stays on this machine.
    log.error("the task %s failed:\n%s", job.name, text)
    return kind, f"the task {job.name} failed at a site with private data; the details are in that node's log"
