"""The names that a registered op can never take.

The list must not grow: a plugin may have any other name, and keeps it when the engine gains such an op.
"""

_NAMES = """
T _lazy_clone _log_softmax_backward_data _safe_softmax _softmax_backward_data _to_copy abs abs_ absolute
absolute_ acos acos_ add add_ addbmm addbmm_ addcdiv addcdiv_ addcmul addcmul_ addmm addmm_ addmv addmv_
addr addr_ alias align_as align_to all allclose amax amin any arange arccos arccos_ arcsin arcsin_ arctan
arctan2 arctan2_ arctan_ argmax argmin as_strided as_tensor asin asin_ atan atan2 atan2_ atan_ baddbmm
baddbmm_ bernoulli_ bitwise_and bitwise_and_ bitwise_left_shift bitwise_left_shift_ bitwise_not
bitwise_not_ bitwise_or bitwise_or_ bitwise_right_shift bitwise_right_shift_ bitwise_xor bitwise_xor_ bmm
broadcast_to can_cast cat ceil ceil_ check_schema chunk clamp clamp_ clamp_max clamp_max_ clamp_min
clamp_min_ clip clip_ clone concat concatenate conj conj_physical conj_physical_ contiguous copy_ copysign
copysign_ cos cos_ cosh cosh_ cumsum cumsum_ diagonal div div_ divide divide_ dot empty empty_like
empty_strided eq eq_ equal erf erf_ erfc erfc_ exp exp2 exp2_ exp_ expand expand_as expm1 expm1_ eye fill_
fix fix_ flatten flip floor floor_ floor_divide floor_divide_ fmod fmod_ frac frac_ full full_like ge ge_
gelu gelu_backward ger greater greater_ greater_equal greater_equal_ gt gt_ hardtanh hardtanh_backward
hypot hypot_ imag isfinite isinf isnan layer_norm le le_ leaky_relu leaky_relu_backward lerp lerp_ less
less_ less_equal less_equal_ linalg_vector_norm linear linspace log log10 log10_ log1p log1p_ log2 log2_
log_ log_softmax logical_and logical_and_ logical_not logical_not_ logical_or logical_or_ logical_xor
logical_xor_ logsumexp lt lt_ mT manual_seed masked_fill masked_fill_ matmul max maximum mean min minimum
mm moveaxis movedim mse_loss mse_loss_backward mul mul_ multiply multiply_ mv nan_to_num nan_to_num_
narrow native_layer_norm native_layer_norm_backward ne ne_ neg neg_ negative negative_ new_empty new_full
new_ones new_tensor new_zeros nll_loss_backward nll_loss_forward norm normal_ not_equal not_equal_ ones
ones_like outer permute positive pow pow_ prod promote_types rand rand_like randint randint_like randn
randn_like real reciprocal reciprocal_ refine_names relu relu_ remainder remainder_ rename repeat reshape
reshape_as result_type round round_ rsqrt rsqrt_ rsub scalar_tensor select select_backward sgn sgn_
sigmoid sigmoid_ sigmoid_backward sign sign_ silu silu_backward sin sin_ sinh sinh_ slice slice_backward
softmax softplus split sqrt sqrt_ square square_ squeeze stack std sub sub_ subtract subtract_ sum
swapaxes swapdims t tan tan_ tanh tanh_ tanh_backward tensor threshold_backward to transpose tril tril_
triu triu_ true_divide true_divide_ trunc trunc_ type_as unbind unflatten unfold uniform_ unsqueeze var
vector_norm view view_as where xlogy xlogy_ zero_ zeros zeros_like
"""
RESERVED = frozenset(_NAMES.split())
