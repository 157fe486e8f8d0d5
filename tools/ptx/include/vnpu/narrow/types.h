/* SPDX-License-Identifier: MIT */
/* A 16-bit floating-point type, its pairs, and their conversions. See all.h. */

struct __VNPU_ONE {
	__VNPU_ONE() = default;
	__VNPU_MEMBER constexpr __VNPU_ONE(const __VNPU_ONE_RAW &raw) : __bits(raw.x) {}
	__VNPU_MEMBER operator __VNPU_ONE_RAW() const { return { __bits }; }
	__VNPU_MEMBER operator __VNPU_ONE_RAW() const volatile { return { __bits }; }

	/* Every other number converts to and from this type, by way of the standard conversions. */
#define __VNPU_FROM(T) __VNPU_MEMBER __VNPU_ONE(T x) : __bits(__VNPU_FORMAT::from(x, __vnpu::_rn)) {}
	__VNPU_FROM(float)
	__VNPU_FROM(double)
	__VNPU_FROM(int)
	__VNPU_FROM(unsigned)
	__VNPU_FROM(long)
	__VNPU_FROM(unsigned long)
	__VNPU_FROM(long long)
	__VNPU_FROM(unsigned long long)
#undef __VNPU_FROM
	__VNPU_MEMBER operator float() const { return __VNPU_FORMAT::to_float(__bits); }

	/* As templates these are not the copying members, so the type stays trivially copyable. */
	__VNPU_DEFAULT __VNPU_MEMBER __VNPU_ONE(const volatile __VNPU_ONE &other) : __bits(other.__bits) {}
	__VNPU_DEFAULT __VNPU_MEMBER void operator=(const __VNPU_ONE &other) volatile { __bits = other.__bits; }

	unsigned short __bits;
};

struct __align__(4) __VNPU_TWO {
	__VNPU_ONE x, y;

	__VNPU_TWO() = default;
	__VNPU_MEMBER constexpr __VNPU_TWO(const __VNPU_ONE &low, const __VNPU_ONE &high) : x(low), y(high) {}
	__VNPU_MEMBER constexpr __VNPU_TWO(const __VNPU_TWO_RAW &raw) : x(__VNPU_ONE_RAW{ raw.x }), y(__VNPU_ONE_RAW{ raw.y }) {}
	__VNPU_MEMBER operator __VNPU_TWO_RAW() const { return { x.__bits, y.__bits }; }
};

__VNPU_BOTH __VNPU_ONE __VNPU_NAME(__ushort_as_, )(unsigned short bits) { return __VNPU_ONE_RAW{ bits }; }
__VNPU_BOTH __VNPU_ONE __VNPU_NAME(__short_as_, )(short bits) { return __VNPU_ONE_RAW{ (unsigned short)bits }; }
__VNPU_BOTH unsigned short __VNPU_NAME(__, _as_ushort)(__VNPU_ONE x) { return x.__bits; }
__VNPU_BOTH short __VNPU_NAME(__, _as_short)(__VNPU_ONE x) { return (short)x.__bits; }

__VNPU_BOTH __VNPU_ONE __VNPU_NAME(__float2, )(float x) { return x; }
__VNPU_BOTH __VNPU_ONE __VNPU_NAME(__double2, )(double x) { return x; }
__VNPU_BOTH float __VNPU_NAME(__, 2float)(__VNPU_ONE x) { return x; }

#define __VNPU_FROM(rounding, name, T)                                             \
	__VNPU_BOTH __VNPU_ONE __VNPU_NAME(__##name##2, rounding)(T x)             \
	{                                                                          \
		return __VNPU_ONE_RAW{ __VNPU_FORMAT::from(x, __vnpu::rounding) }; \
	}
#define __VNPU_INTO(rounding, name, T) \
	__VNPU_BOTH T __VNPU_NAME(__, 2##name##rounding)(__VNPU_ONE x) { return __vnpu::to_integer<T>(x, __vnpu::rounding); }
#define __VNPU_ROUNDINGS(F, ...) F(_rn, __VA_ARGS__) F(_rz, __VA_ARGS__) F(_ru, __VA_ARGS__) F(_rd, __VA_ARGS__)
#define __VNPU_BOTH_WAYS(...) __VNPU_ROUNDINGS(__VNPU_FROM, __VA_ARGS__) __VNPU_ROUNDINGS(__VNPU_INTO, __VA_ARGS__)
__VNPU_ROUNDINGS(__VNPU_FROM, float, float)
__VNPU_BOTH_WAYS(short, short)
__VNPU_BOTH_WAYS(ushort, unsigned short)
__VNPU_BOTH_WAYS(int, int)
__VNPU_BOTH_WAYS(uint, unsigned)
__VNPU_BOTH_WAYS(ll, long long)
__VNPU_BOTH_WAYS(ull, unsigned long long)
__VNPU_INTO(_rz, char, signed char)
__VNPU_INTO(_rz, uchar, unsigned char)
#undef __VNPU_BOTH_WAYS
#undef __VNPU_ROUNDINGS
#undef __VNPU_INTO
#undef __VNPU_FROM

/* Making pairs and taking them apart. `x` is the low element. */

__VNPU_BOTH __VNPU_TWO __VNPU_NAME(make_, 2)(__VNPU_ONE x, __VNPU_ONE y) { return { x, y }; }
__VNPU_BOTH __VNPU_TWO __VNPU_NAME(__halves2, 2)(__VNPU_ONE x, __VNPU_ONE y) { return { x, y }; }
__VNPU_BOTH __VNPU_TWO __VNPU_JOIN(__VNPU_NAME(__, 2), __VNPU_STEM, 2)(__VNPU_ONE x) { return { x, x }; }
__VNPU_BOTH __VNPU_TWO __VNPU_NAME(__float2, 2_rn)(float x) { return { x, x }; }
__VNPU_BOTH __VNPU_TWO __VNPU_NAME(__floats2, 2_rn)(float x, float y) { return { x, y }; }
__VNPU_BOTH __VNPU_TWO __VNPU_NAME(__float22, 2_rn)(float2 both) { return { both.x, both.y }; }
__VNPU_BOTH float2 __VNPU_NAME(__, 22float2)(__VNPU_TWO both) { return make_float2(both.x, both.y); }
__VNPU_BOTH __VNPU_TWO __lowhigh2highlow(__VNPU_TWO both) { return { both.y, both.x }; }

#define __VNPU_ELEMENT(name, field)                                                \
	__VNPU_BOTH float __##name##2float(__VNPU_TWO both) { return both.field; } \
	__VNPU_BOTH __VNPU_ONE __VNPU_NAME(__##name##2, )(__VNPU_TWO both) { return both.field; } \
	__VNPU_BOTH __VNPU_TWO __VNPU_NAME(__##name##2, 2)(__VNPU_TWO both) { return { both.field, both.field }; } \
	__VNPU_BOTH __VNPU_TWO __VNPU_NAME(__##name##s2, 2)(__VNPU_TWO a, __VNPU_TWO b) { return { a.field, b.field }; }
__VNPU_ELEMENT(low, x)
__VNPU_ELEMENT(high, y)
#undef __VNPU_ELEMENT
