"""Flower's client. It is a module of its own so that each actor keeps its model and data between messages."""

from functools import cache

import fl_task as task
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()
actors_model = cache(task.new_model)


@app.train()
def train(message: Message, context: Context) -> Message:
    model = actors_model()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    client = task.selected(message.content["config"]["server-round"] - 1)[context.node_config["partition-id"]]
    metrics = MetricRecord({"num-examples": task.train_client(model, client)})
    return Message(RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}), reply_to=message)
