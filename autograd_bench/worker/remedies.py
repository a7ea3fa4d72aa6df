"""The known ways round a derivative or a rule that torch lacks."""

from __future__ import annotations

import re

# The first that matches torch's message is given, so the general ones come last.
_REMEDIES = {
    r"_scaled_dot_product_\w*attention|_(flash|efficient)_attention": (
        "use the math attention backend: with torch.nn.attention.sdpa_kernel(SDPBackend.MATH)"
    ),
    r"mkldnn_rnn_layer": "turn oneDNN off: torch.backends.mkldnn.enabled = False",
    r"_cudnn_rnn|(?i:cudnn RNN)": "turn cuDNN off: torch.backends.cudnn.enabled = False",
    r"_cdist_backward": "pass compute_mode='use_mm_for_euclid_dist' to cdist",
    r"ctc_loss": "write the loss in plain operators, as the deepspeech model does",
    r"does not have vmap support": "set generate_vmap_rule = True on the Function",
    r"saved tensor hooks": "use torch.autograd, or no checkpointing",
    r"called random operation": "turn dropout off: call .eval() on the model",
    r"mutate a captured Tensor": "call .eval() on a model with batch norm, or mutate nothing",
    r"data-dependent control flow|calling \.item\(\)": (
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
    for pattern, remedy in (_REMEDIES if is_ranking else {**_REMEDIES, **_OTHER_TASKS}).items():
        if re.search(pattern, message):
            return f"{message.rstrip('.')}; {remedy}"
    return message
