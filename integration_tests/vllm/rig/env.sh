# shellcheck shell=bash
# Source this before starting vLLM in the rig, with `--enforce-eager --dtype float32`.

export VLLM_TARGET_DEVICE=cpu            # the CUDA wheel would otherwise find no platform
export VLLM_CPU_KVCACHE_SPACE=1          # GiB; the default claims most of the machine's memory
export VLLM_CPU_OMP_THREADS_BIND=nobind  # pinning needs spare cores
export OMP_NUM_THREADS=1                 # vLLM's processes share few cores
export VLLM_ENABLE_V1_MULTIPROCESSING=0  # fewer processes, so a quicker start; LLM() stays in-process
export TORCH_COMPILE_DISABLE=1           # a few functions are compiled even in eager mode, slowly
export VLLM_HOST_IP=127.0.0.1            # vLLM's own sockets use loopback
export GLOO_SOCKET_IFNAME=lo             # and so do torch.distributed's
export VLLM_NO_USAGE_STATS=1             # no usage report from vLLM
export DO_NOT_TRACK=1                    # nor from the libraries under it
unset PYTHONDONTWRITEBYTECODE            # else each process compiles thousands of modules again

export VLLM_USE_V2_MODEL_RUNNER=1        # fail rather than fall back to V1
export CUDA_VISIBLE_DEVICES=             # empty: vLLM keeps Triton although it sees no GPU
export TRITON_INTERPRET=1                # the runner's Triton kernels run in NumPy
