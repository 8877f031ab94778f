"""What the pinned folders' script and their tests agree on."""

from pathlib import Path

FORMATS = Path(__file__).resolve().parent
PLACE = "/pinned"  # where the folders say that they were written
KEY = "throwaway-test-key.pem"
SCORING = ["--limit=4"]


def last_logits(model):
    """A few numbers that depend on every layer, by plain transformers."""
    import torch
    import transformers

    with torch.no_grad():
        network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        return network(torch.arange(100, 340, 10)[None]).logits[0, -1, ::20].tolist()


def writer_model(model, folder, **changes):
    from common.config.writer import WriterConfig
    from services.proposer.writer.local import LocalModel

    settings = {"group_size": 4, "max_new_tokens": 8, "temperature": 2, "device": "cpu", "precision": "fp32"}
    config = WriterConfig(model=str(model), learn=True, lora_rank=2, **settings, **changes)
    return LocalModel(config, folder, 0, lambda: None)


def teach_writer(local):
    """One update. Returns how many it has had."""
    from services.proposer.writer.feedback import Lesson

    drafts = local.write([{"role": "user", "content": "Write a task."}], lambda: None)
    return local.learn([Lesson(tuple(trace for _, _, trace in drafts), (0.75, -1, -1, 0.5))], lambda: None)
