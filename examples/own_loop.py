"""A plain PyTorch loop that keeps its run in a store: python examples/own_loop.py"""

import torch
from torch import nn
from torch.nn import functional as F

import grokstore


def main(seed=1, horizon=2000, p=47, lr=1e-2, weight_decay=1.0):
    torch.manual_seed(seed)
    pairs = torch.cartesian_prod(torch.arange(p), torch.arange(p))[torch.randperm(p * p)]
    train = pairs[: p * p // 2]
    test = pairs[p * p // 2 :]
    model = nn.Sequential(
        nn.Embedding(p, 64), nn.Flatten(), nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, p)
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr, weight_decay=weight_decay)

    def score(pairs):
        logits = model(pairs)
        answers = pairs.sum(1) % p
        return F.cross_entropy(logits, answers), (logits.argmax(1) == answers).float().mean()

    store = grokstore.open("runs.h5", "a")
    params = {"modulus": p, "lr": lr, "weight_decay": weight_decay}
    with store.log_run(group="mine", config="mlp", seed=seed, horizon=horizon, params=params) as run:
        if run.finished:
            print("The store has this run already.")
            return
        for epoch in range(1, horizon + 1):
            optimizer.zero_grad()
            score(train)[0].backward()
            norm = nn.utils.get_total_norm(weight.grad for weight in model.parameters())
            optimizer.step()
            if epoch % 50 == 0:
                with torch.no_grad():
                    train_loss, train_acc = score(train)
                    test_loss, test_acc = score(test)
                run.log(epoch, train_loss=train_loss, train_acc=train_acc, grad_norm=norm)
                run.log(epoch, test_loss=test_loss, test_acc=test_acc)
        run.checkpoint(horizon, model.state_dict(), token_table="0.weight")
    print(store.cube(group="mine").grok.summary().rmst.to_series())


if __name__ == "__main__":
    main()
