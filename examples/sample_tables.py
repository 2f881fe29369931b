"""Write generated exports to try the nightly job on: june/, today/ and two files of labels."""

from pathlib import Path

import numpy as np
import pandas as pd

from fastgda.datasets import shifted_pair

shares, random = [0.8, 0.2], np.random.default_rng(0)
source, target = shifted_pair(
    3000, num_classes=2, homophily=(0.9, 0.9), class_shares=(shares, shares)
)
for folder, graph in {"june": source, "today": target}.items():
    count = graph.num_nodes
    ids = np.array([f"{folder}-{number:05d}" for number in range(count)])
    accounts = pd.DataFrame(graph.x.numpy(), pd.Index(ids, name="account_id")).add_prefix("signal_")
    accounts["holder"] = [f"Customer {number}" for number in range(count)]
    accounts["country"] = random.choice(["DE", "FR", "NL", None], count)
    accounts["opened"] = np.datetime64("2024-01-01") + random.integers(900, size=count)
    accounts["balance"] = np.where(
        random.random(count) < 0.1, np.nan, random.lognormal(5, 2, count)
    )
    verdicts = pd.DataFrame({"verdict": np.where(graph.y, "fraud", "ok")}, accounts.index)
    payments = pd.DataFrame(ids[graph.edge_index.numpy().T], columns=["from", "to"])
    payments.loc[::50, "to"] = "another bank"
    payments["amount"] = random.lognormal(3, 1, len(payments)).round(2)
    payments["kind"] = random.choice(["card", "transfer"], len(payments))

    Path(folder).mkdir()
    if graph is source:
        accounts = accounts.join(verdicts)
    else:
        verdicts[::15].to_csv("reviews.csv")  # a random sample
        verdicts[verdicts.verdict == "fraud"][[]].to_csv("chargebacks.csv")  # only ids
    accounts.to_csv(f"{folder}/accounts.csv")
    payments.to_csv(f"{folder}/payments.csv", index=False)
