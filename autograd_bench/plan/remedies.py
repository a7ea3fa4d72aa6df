"""The known ways round a derivative or a rule that torch lacks."""

from __future__ import annotations

import re
from typing import NamedTuple

from autograd_bench.plan.wants import Form


class Remedy(NamedTuple):
    """A remedy that keeps the function's values, so that `rank` can try it."""

    name: str
    pattern: str
    """The pattern that matches the operators that need this remedy."""
    advice: str
    context: str

    def context_for(self, form: Form) -> str:
        is_too_new = "sdpa_kernel" in self.context and not form.has_sdpa_kernel
        return _MATH_ATTENTION_BEFORE_2_3 if is_too_new else self.context


_MATH_ATTENTION_BEFORE_2_3 = (
    "torch.backends.cuda.sdp_kernel(enable_flash=False, enable_mem_efficient=False)"
)
REMEDIES = (
    Remedy(
        "math attention",
        r"_scaled_dot_product_\w*attention|_(flash|efficient)_attention",
        "use the math attention backend: with torch.nn.attention.sdpa_kernel(SDPBackend.MATH)",
        "torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)",
    ),
    Remedy(
        "oneDNN off",
        r"mkldnn_\w+",
        "turn oneDNN off: torch.backends.mkldnn.enabled = False",
        "torch.backends.mkldnn.flags(enabled=False)",
    ),
    Remedy(
        "cuDNN off",
        r"_cudnn_rnn|(?i:cudnn RNN)",
        "turn cuDNN off: torch.backends.cudnn.enabled = False",
        "torch.backends.cudnn.flags(enabled=False)",
    ),
)
READS_VALUES = r"data-dependent control flow|calling \.item\(\)"
# The first that matches torch's message is given, so the general ones come last.
_ADVICE = {
    r"_cdist_backward": "pass compute_mode='use_mm_for_euclid_dist' to cdist",
    r"ctc_loss": "write the loss in plain operators, as the deepspeech model does",
    r"does not have vmap support": "set generate_vmap_rule = True on the Function",
    r"saved tensor hooks": "use torch.autograd, or no checkpointing",
    r"called random operation": "turn dropout off: call .eval() on the model",
    r"mutate a captured Tensor": "call .eval() on a model with batch norm, or mutate nothing",
    rf"(masking_utils|modeling_attn_mask_utils)\.py.*({READS_VALUES})": (
        "transformers reads the mask's values there, unless it is ready-made: pass the input "
        "attention_mask[:, None, None, :].bool(), with the causal part too for a decoder"
    ),
    READS_VALUES: (
        "that line reads a tensor's values: work out what it needs beforehand, such as a "
        "ready-made mask, and pass that in, or use torch.where"
    ),
}
# A ranking has tried these already.
_OTHER_TASKS = {
    r"forward AD|implement the jvp": "use reverse mode, such as the jvp under --api autograd",
    r"setup_context": "use --api autograd",
    r"[Bb]atching rule|vmap": "use a loop, such as jacobian or hessian under --api autograd",
}


def with_remedy(message: str, is_ranking: bool = False) -> str:
    """Add the known remedy to a failure's message.

    A ranking shows a remedy that it can try as a row of its own.
    """
    tried = {remedy.pattern: remedy.advice for remedy in REMEDIES}
    for pattern, advice in {**tried, **_ADVICE, **({} if is_ranking else _OTHER_TASKS)}.items():
        if re.search(pattern, message):
            return (
                message if is_ranking and pattern in tried else f"{message.rstrip('.')}; {advice}"
            )
    return message
