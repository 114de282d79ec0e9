"""FedAvg in Flower's simulation, with one Ray actor for each core.

There is one supernode for each client of a round, rather than of the population: that is Flower's faster way.
"""

import fl_task as task
from fl_flower_client import app
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

server = ServerApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    model = task.new_model()
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=task.PER_ROUND, min_available_nodes=task.PER_ROUND)
    result = strategy.start(
        grid,
        ArrayRecord(model.state_dict()),
        num_rounds=task.ROUNDS,
        evaluate_fn=lambda number, arrays: task.round_ended() if number else None,
    )
    model.load_state_dict(result.arrays.to_torch_state_dict())
    task.report_accuracy(model)


run_simulation(
    server,
    app,
    num_supernodes=task.PER_ROUND,
    backend_config={
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"num_cpus": task.SETTINGS["cores"], "include_dashboard": False, "log_to_driver": False},
    },
)
