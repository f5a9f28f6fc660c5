"""As stored_runs.py, for the frameworks' own checkpoints."""

import torch
import torch.distributed as dist
from stored_runs import RATE, Net, sgd, take_steps

import gradclip
from stored import AFTER, ALL, BEFORE, LOG, RULE, SIZES


def lightning_trainer(folder, steps, as_callback):
    import lightning

    from fitting import QUIET
    from gradclip.integrations.lightning import GradClip

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch):
            return self.net(SIZES[self.current_epoch])

        def configure_optimizers(self):
            return sgd(self)

    module, options = Module(), {"rule": RULE, "layers": 2, "log": str(folder / LOG)}
    callbacks = [GradClip(**options)] if as_callback else []
    trainer = lightning.Trainer(**{**QUIET, "max_epochs": steps.stop}, callbacks=callbacks)
    handle = callbacks[0] if as_callback else gradclip.attach(trainer, **options)
    checkpoint = folder / "last.ckpt"
    trainer.fit(module, [torch.zeros(1)], ckpt_path=checkpoint if steps == AFTER else None)
    if steps == BEFORE:
        trainer.save_checkpoint(checkpoint)
    return module.named_parameters(), handle


def lightning_fabric(folder, steps):
    """Two optimizers, each with its own Clipper and its own name in the log."""
    from lightning import Fabric

    fabric, net = Fabric(accelerator="cpu", devices=1), Net()
    handle = gradclip.attach(fabric, rule=RULE, log=folder / LOG)
    model, first, second = fabric.setup(net, sgd(net.body), sgd(net.head))
    state = {"model": model, "first": first, "second": second}
    if steps == AFTER:
        fabric.load(folder / "last.ckpt", state)
    for index in steps:
        model.zero_grad()
        fabric.backward(model(SIZES[index])["loss"])
        first.step()
        second.step()
    if steps == BEFORE:
        fabric.save(folder / "last.ckpt", state)
    return net.named_parameters(), handle


def accelerate(folder, steps):
    """Under a loss scale, so that the log has an overflow."""
    from accelerate import Accelerator

    import accelerated

    accelerated.reset("single")
    accelerator, net = Accelerator(cpu=True), Net()
    accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=64)  # It makes none for a CPU.
    handle = gradclip.attach(accelerator, rule=RULE, log=folder / LOG)
    model, optimizer = accelerator.prepare(net, sgd(net))
    if steps == AFTER:
        accelerator.load_state(folder / "checkpoint")
    for index in steps:
        optimizer.zero_grad()
        accelerator.backward(model(SIZES[index])["loss"])
        optimizer.step()
    if steps == BEFORE:
        accelerator.save_state(folder / "checkpoint")
        (folder / "checkpoint/random_states_0.pkl").unlink()  # Large, and optional.
    handle.detach()
    return net.named_parameters(), handle


def transformers(folder, steps):
    from transformers import Trainer, TrainingArguments

    import accelerated

    accelerated.reset("single")
    arguments = TrainingArguments(
        str(folder),
        use_cpu=True,
        max_steps=steps.stop,
        save_steps=BEFORE.stop,
        per_device_train_batch_size=1,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        report_to=[],
        disable_tqdm=True,
    )
    model, data = Net(), [{"size": SIZES[index]} for index in ALL]
    trainer = Trainer(model, arguments, train_dataset=data, optimizers=(sgd(model), None))
    trainer._get_train_sampler = lambda *_: torch.utils.data.SequentialSampler(data)
    handle = gradclip.attach(trainer, rule=RULE, layers=1, log=folder / LOG)
    checkpoint = folder / f"checkpoint-{BEFORE.stop}"
    trainer.train(str(checkpoint) if steps == AFTER else None)
    if steps == BEFORE:
        for optional in ("rng_state.pth", "training_args.bin"):
            (checkpoint / optional).unlink()
    handle.detach()
    return model.named_parameters(), handle


def deepspeed(folder, steps):
    import deepspeed

    import zero

    model = Net()
    config = zero.config(2, gradient_clipping=0)
    engine = deepspeed.initialize(model=model, optimizer=sgd(model), config=config)[0]
    handle = gradclip.attach(engine, rule=RULE, log=folder / LOG)
    if steps == AFTER:
        engine.load_checkpoint(folder / "checkpoint")
    for index in steps:
        engine.backward(engine(SIZES[index])["loss"])
        engine.step()
    if steps == BEFORE:
        engine.save_checkpoint(folder / "checkpoint")
        if dist.get_rank() == 0:
            for program in folder.glob("checkpoint/*.py"):  # DeepSpeed's own, and no state.
                program.unlink()
    return model.named_parameters(), handle


def fairscale(folder, steps):
    from fairscale.optim import OSS

    model = Net()
    optimizer = OSS(model.parameters(), torch.optim.SGD, lr=RATE)
    handle = gradclip.attach(optimizer, rule=RULE, model=model, log=folder / LOG)
    if steps == AFTER:
        saved = torch.load(folder / "checkpoint.pt", weights_only=True)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
    take_steps(model, model, steps, lambda index: optimizer.step())
    if steps == BEFORE:
        saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(all_ranks=True)}
        if dist.get_rank() == 0:
            torch.save(saved, folder / "checkpoint.pt")
    return model.named_parameters(), handle
