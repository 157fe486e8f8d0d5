// SPDX-License-Identifier: MIT
//
// Where a work-item is. libclc knows of no global offset, and gives sizes of 0 past dimension 2.

#define BY_DIMENSION(name, beyond) \
	(dimension == 0 ? (uint)__nvvm_read_ptx_sreg_##name##_x() : \
	 dimension == 1 ? (uint)__nvvm_read_ptx_sreg_##name##_y() : \
	 dimension == 2 ? (uint)__nvvm_read_ptx_sreg_##name##_z() : beyond)

BUILTIN uint get_work_dim(void)
{
	return ENVIRONMENT(6) & 3;
}

BUILTIN size_t get_global_offset(uint dimension)
{
	return dimension == 0 ? ENVIRONMENT_PAIR(0, 1) :
	       dimension == 1 ? ENVIRONMENT_PAIR(2, 3) :
	       dimension == 2 ? ENVIRONMENT_PAIR(4, 5) : 0;
}

BUILTIN size_t get_local_size(uint dimension)
{
	return BY_DIMENSION(ntid, 1);
}

BUILTIN size_t get_enqueued_local_size(uint dimension)
{
	return get_local_size(dimension);
}

BUILTIN size_t get_num_groups(uint dimension)
{
	return BY_DIMENSION(nctaid, 1);
}

BUILTIN size_t get_global_size(uint dimension)
{
	return get_num_groups(dimension) * get_local_size(dimension);
}

static size_t place_in_range(uint dimension)
{
	return get_group_id(dimension) * get_local_size(dimension) + get_local_id(dimension);
}

BUILTIN size_t get_global_id(uint dimension)
{
	return place_in_range(dimension) + get_global_offset(dimension);
}

BUILTIN size_t get_global_linear_id(void)
{
	size_t row = place_in_range(2) * get_global_size(1) + place_in_range(1);

	return row * get_global_size(0) + place_in_range(0);
}

BUILTIN size_t get_local_linear_id(void)
{
	size_t row = get_local_id(2) * get_local_size(1) + get_local_id(1);

	return row * get_local_size(0) + get_local_id(0);
}
