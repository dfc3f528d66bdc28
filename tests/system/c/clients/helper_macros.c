/* The macros that Open MPI, NIXL, UCC and JUCX take from the small headers. Valid as C and as C++. */
#include <assert.h>
#include <string.h>
#include <ucs/sys/compiler_def.h>
#include <ucs/sys/math.h>
#include <ucs/sys/preprocessor.h>

static int loaded;

UCS_STATIC_INIT { loaded += 1; }
UCS_STATIC_INIT { loaded += 2; }

static UCS_F_ALWAYS_INLINE int next(int *counter) { return ++*counter; }

static void bits(void)
{
    UCS_STATIC_ASSERT(UCS_MASK(24) == 0xffffff);
    UCS_STATIC_ASSERT(UCS_GBYTE == 1 << 30 && UCS_PBYTE == UCS_BIT(50))
#ifdef FALSE_ASSERTION
    UCS_STATIC_ASSERT(sizeof(char) == 2);
#endif
    assert(UCS_BIT_GET(UCS_BIT(63), 63) == 1 && UCS_BIT_GET(5, 1) == 0 && UCS_BIT_GET(1 | 4, 1 + 1) == 1);
    assert(ucs_ilog2(1) == 0 && ucs_ilog2(4095) == 11 && ucs_ilog2(UCS_BIT(63)) == 63);
    assert(ucs_is_pow2(64) && !ucs_is_pow2(0) && !ucs_is_pow2(96));
    assert(ucs_test_all_flags(7, 1 | 4) && !ucs_test_all_flags(6, 1 | 4));

    unsigned index, order = 0;
    ucs_for_each_bit(index, UCS_BIT(63) | UCS_BIT(7) | UCS_BIT(1)) order = order * 100 + index;
    ucs_for_each_bit(index, 0) order = 0;
    assert(order == 10763);
}

static void numbers(void)
{
    int counter = 0;
    assert(ucs_min(next(&counter), 5) == 1 && ucs_max(0, next(&counter)) == 2 && counter == 2);
    assert(ucs_min(ucs_max(1.5, 2.5), ucs_min(9.0, 8.0)) == 2.5);
    assert(ucs_div_round_up(8, 4) == 2 && ucs_div_round_up(9, 2 + 2) == 3);
}

#define ADD_SCALED(factor, value) +(factor) * (value)
#define PRODUCT(left, right) (left) * (right)
#define ADD_PRODUCT(unused, pair) +PRODUCT pair
#define SEVEN 7

static void lists(void)
{
    int sequence[] = {UCS_PP_SEQ(UCS_PP_NUM_ARGS(a, b, c))};
    assert(ucs_static_array_size(sequence) == 3 && sequence[0] == 0 && sequence[2] == 2);
    assert(UCS_PP_NUM_ARGS() == 0 && 0 UCS_PP_FOREACH(ADD_SCALED, 2) == 0);
    assert(0 UCS_PP_FOREACH(ADD_SCALED, 2, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12) == 156);
    assert(0 UCS_PP_FOREACH(ADD_PRODUCT, _, UCS_PP_ZIP((UCS_PP_SEQ(3)), (1, 10, 100))) == 210);
    assert(!strcmp(UCS_PP_QUOTE(SEVEN), "SEVEN") && !strcmp(UCS_PP_MAKE_STRING(SEVEN), "7"));
    assert(UCS_PP_TOKENPASTE(SEVEN, SEVEN) == 77);
}

int main(void)
{
    struct derived {
        int super;
    } UCS_V_ALIGNED(64) object;

    assert(loaded == 3 && sizeof(object) == 64 && ucs_derived_of(&object.super, struct derived) == &object);
    bits();
    numbers();
    lists();
    return 0;
}
