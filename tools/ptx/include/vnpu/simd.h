/* SPDX-License-Identifier: MIT */
/* Intrinsics that treat a word as two 16-bit numbers or four 8-bit numbers. */
#pragma once

/* Element `index` of a word of numbers of the type Element. */
template <class Element> __VNPU_DEVICE int __vnpu_element(unsigned word, int index) { return (Element)(word >> 8 * sizeof(Element) * index); }

/* `x` held within the range of Element. */
template <class Element> __VNPU_DEVICE int __vnpu_saturate(int x)
{
	const int least = (Element)-1 < 0 ? -(1 << (8 * sizeof(Element) - 1)) : 0;

	return min(max(x, least), least + (1 << 8 * sizeof(Element)) - 1);
}

/* `element` is computed from `a` and `b`, and `place` says what it adds to the result. */
#define __VNPU_SIMD(name, n, Type, parameters, place, element)                  \
	__VNPU_DEFAULT __VNPU_DEVICE unsigned name parameters                      \
	{                                                                          \
		typedef Type Element;                                                 \
		unsigned result = 0;                                               \
		_Pragma("unroll") for (int i = 0; i < n; i++) {                    \
			int a = __vnpu_element<Element>(x, i);                           \
			result += place(n, element);                               \
		}                                                                  \
		return result;                                                     \
	}
#define __VNPU_PACKED(n, element) ((unsigned)(element) & ~0u >> (32 - 32 / n)) << 32 / n * i
#define __VNPU_SUMMED(n, element) (element)
#define __VNPU_WIDTHS(name, sign, ...)                                             \
	__VNPU_SIMD(name##2, 2, sign short, __VA_ARGS__)                           \
	__VNPU_SIMD(name##4, 4, sign char, __VA_ARGS__)
#define __VNPU_UNARY(name, element) __VNPU_WIDTHS(name, signed, (unsigned x), __VNPU_PACKED, element)
#define __VNPU_BINARY(name, sign, place, element) \
	__VNPU_WIDTHS(name, sign, (unsigned x, unsigned y), place, ({ int b = __vnpu_element<Element>(y, i); element; }))
#define __VNPU_SIGNS(name, place, element) \
	__VNPU_BINARY(name##s, signed, place, element) __VNPU_BINARY(name##u, unsigned, place, element)
#define __VNPU_EQUALITY(name, relation)                                            \
	__VNPU_BINARY(__vcmp##name, signed, __VNPU_PACKED, -(a relation b))        \
	__VNPU_BINARY(__vset##name, signed, __VNPU_PACKED, a relation b)
#define __VNPU_ORDER(name, relation)                                               \
	__VNPU_SIGNS(__vcmp##name, __VNPU_PACKED, -(a relation b))                 \
	__VNPU_SIGNS(__vset##name, __VNPU_PACKED, a relation b)

__VNPU_UNARY(__vabs, abs(a))
__VNPU_UNARY(__vabsss, __vnpu_saturate<Element>(abs(a)))
__VNPU_UNARY(__vneg, -a)
__VNPU_UNARY(__vnegss, __vnpu_saturate<Element>(-a))
__VNPU_BINARY(__vadd, signed, __VNPU_PACKED, a + b)
__VNPU_BINARY(__vaddss, signed, __VNPU_PACKED, __vnpu_saturate<Element>(a + b))
__VNPU_BINARY(__vaddus, unsigned, __VNPU_PACKED, __vnpu_saturate<Element>(a + b))
__VNPU_BINARY(__vsub, signed, __VNPU_PACKED, a - b)
__VNPU_BINARY(__vsubss, signed, __VNPU_PACKED, __vnpu_saturate<Element>(a - b))
__VNPU_BINARY(__vsubus, unsigned, __VNPU_PACKED, __vnpu_saturate<Element>(a - b))
__VNPU_BINARY(__vhaddu, unsigned, __VNPU_PACKED, (a + b) >> 1)
/* A mean is rounded away from zero. */
__VNPU_SIGNS(__vavg, __VNPU_PACKED, (a + b + (a + b >= 0)) >> 1)
__VNPU_SIGNS(__vabsdiff, __VNPU_PACKED, abs(a - b))
__VNPU_SIGNS(__vsad, __VNPU_SUMMED, abs(a - b))
__VNPU_SIGNS(__vmin, __VNPU_PACKED, min(a, b))
__VNPU_SIGNS(__vmax, __VNPU_PACKED, max(a, b))
__VNPU_EQUALITY(eq, ==)
__VNPU_EQUALITY(ne, !=)
__VNPU_ORDER(lt, <)
__VNPU_ORDER(le, <=)
__VNPU_ORDER(gt, >)
__VNPU_ORDER(ge, >=)

#undef __VNPU_ORDER
#undef __VNPU_EQUALITY
#undef __VNPU_SIGNS
#undef __VNPU_BINARY
#undef __VNPU_UNARY
#undef __VNPU_WIDTHS
#undef __VNPU_SUMMED
#undef __VNPU_PACKED
#undef __VNPU_SIMD
