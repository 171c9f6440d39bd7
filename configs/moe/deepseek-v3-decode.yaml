# DeepSeek-V3 while it decodes.
#   ccbench moe --config configs/moe/deepseek-v3-decode.yaml
# The model's figures are from inference/configs/config_671B.json in github.com/deepseek-ai/DeepSeek-V3.
hidden: 7168 # dim
experts: 256 # n_routed_experts
top_k: 8 # n_activated_experts
expert_groups: 8 # n_expert_groups
top_groups: 4 # n_limited_groups
# These are the "production setting" in the README of github.com/deepseek-ai/DeepEP, version 1.2.1.
tokens: 128
dtype: fp8
