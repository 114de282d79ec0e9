"""FedAvg as a plain sequential PyTorch loop."""

import fl_task as task
import torch

model = task.new_model()
for number in range(task.ROUNDS):
    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    total = {name: torch.zeros_like(tensor) for name, tensor in start.items()}
    for client in task.selected(number):
        model.load_state_dict(start)
        task.train_client(model, client)
        for name, tensor in model.state_dict().items():
            total[name] += tensor
    model.load_state_dict({name: tensor / task.PER_ROUND for name, tensor in total.items()})
    task.round_ended()
task.report_accuracy(model)
