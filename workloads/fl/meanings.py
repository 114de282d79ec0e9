"""What the figures of federated learning measure."""

from fednode.core.contract import Meaning
from fednode.workloads.federation.figures.meanings import TESTS
from fednode.workloads.fl.config import FLConfig

BUILT_IN_TESTS = TESTS | {
    "test_dice": Meaning("The overlap of predicted and true masks, from 0 to 1."),
    "test_perplexity": Meaning("The exponential of the mean loss for each test token."),
    "client_accuracy_mean": Meaning("The mean of the clients' own accuracies.", "%"),
    "client_accuracy_worst_tenth": Meaning("The mean accuracy of the worst tenth of the clients.", "%"),
}
ROUNDS = {
    "train_loss": Meaning("The mean loss while the round's clients trained."),
    "samples": Meaning("The samples that the round's clients trained on."),
    "virtual_time": Meaning("The simulated time so far.", "s"),
    "round_time": Meaning("The simulated length of the round.", "s"),
    "time_to_target": Meaning("The simulated time until the target accuracy was reached.", "s"),
    "bytes_to_target": Meaning("What clients received and sent until the target accuracy was reached.", "bytes"),
    "bytes_down": Meaning("What the round's clients received.", "bytes"),
    "bytes_up": Meaning("What the round's clients sent.", "bytes"),
    "total_bytes": Meaning("All that clients have received and sent so far.", "bytes"),
    "energy_joules": Meaning("The clients' modelled energy so far.", "J"),
    "participation": Meaning("The share of the clients that have answered at least once.", "%"),
    "fairness": Meaning("Jain's index of how often the clients have answered: 1 if all equally often."),
}


def meanings(config: FLConfig) -> dict[str, Meaning]:
    privacy = config.privacy
    known = dict(ROUNDS) if config.evaluation.function else BUILT_IN_TESTS | ROUNDS
    if privacy.clip is not None:
        known["epsilon"] = Meaning("The privacy spent so far, for each client.", f"at delta {privacy.delta:g}")
    if privacy.per_record:
        text = "The privacy spent so far, for each record of the client that has spent most."
        known["record_epsilon"] = Meaning(text, f"at delta {privacy.per_record.delta:g}")
    return known
