"""Worked solutions of the train families that are no chains and no single plain expression."""

SOLUTIONS = {
    "parity_word": """
        if $a % 2 == 0:
            return 'even'
        else:
            return 'odd'
    """,
    "sum_up_to": """
        total = 0
        for i in range(1, $a + 1):
            total += i
        return total
    """,
    "digit_sum": """
        total = 0
        for digit in str($a):
            total += int(digit)
        return total
    """,
    "first_multiples": """
        result = []
        for i in range(1, $a + 1):
            result.append(i * $k)
        return result
    """,
    "halve_or_scale": """
        if $a % 2 == 0:
            return $a // 2
        else:
            return $a * $k
    """,
    "median_of_three": """
        ordered = sorted([$a, $b, $c])
        return ordered[1]
    """,
    "divisors": """
        result = []
        for i in range(1, $a + 1):
            if $a % i == 0:
                result.append(i)
        return result
    """,
    "reverse_digits": """
        digits = str($a)
        return int(digits[::-1])
    """,
    "sum_of_multiples": """
        total = 0
        for i in range(1, $a):
            if i % $k == 0:
                total += i
        return total
    """,
    "longer_string": """
        if len($a) > len($b):
            return $a
        else:
            return $b
    """,
    "count_vowels": """
        count = 0
        for char in $a:
            if char in 'aeiou':
                count += 1
        return count
    """,
    "count_capitals": """
        count = 0
        for char in $a:
            if char.isupper():
                count += 1
        return count
    """,
    "keep_letters": """
        result = ''
        for char in $a:
            if char.isalpha():
                result += char
        return result
    """,
    "last_word": """
        words = $a.split()
        return words[-1]
    """,
    "initials": """
        result = ''
        for word in $a.split():
            result += word[0].upper()
        return result
    """,
    "squeeze": """
        result = ''
        for char in $a:
            if not result or result[-1] != char:
                result += char
        return result
    """,
    "count_long_words": """
        count = 0
        for word in $a.split():
            if len(word) > $k:
                count += 1
        return count
    """,
    "smallest_few": """
        ordered = sorted($a)
        return ordered[:$k]
    """,
    "index_of_maximum": """
        largest = max($a)
        return $a.index(largest)
    """,
    "second_largest": """
        distinct = sorted(set($a))
        return distinct[-2]
    """,
    "keep_first_copies": """
        result = []
        for num in $a:
            if num not in result:
                result.append(num)
        return result
    """,
    "chunks": """
        result = []
        for i in range(0, len($a), $k):
            result.append($a[i:i + $k])
        return result
    """,
    "shared_items": """
        result = []
        for num in $a:
            if num in $b and num not in result:
                result.append(num)
        return sorted(result)
    """,
    "scale_each": "[num * $k for num in $a]",
    "shift_each": "[num + $k for num in $a]",
    "square_each": "[num ** 2 for num in $a]",
    "absolute_each": "[abs(num) for num in $a]",
    "length_each": "[len(word) for word in $a]",
    "capitalize_each": "[word.capitalize() for word in $a]",
    "text_each": "[str(num) for num in $a]",
    "keep_even": "[num for num in $a if num % 2 == 0]",
    "keep_above": "[num for num in $a if num > $k]",
    "keep_negative": "[num for num in $a if num < 0]",
    "remove_value": "[num for num in $a if num != $b]",
    "all_positive": "all(num > 0 for num in $a)",
    "keep_multiples": "[num for num in $a if num % $k == 0]",
    "keep_short_words": "[word for word in $a if len(word) < $k]",
    "first_letters": "[word[0] for word in $a]",
    "count_below": """
        count = 0
        for num in $a:
            if num < $k:
                count += 1
        return count
    """,
    "count_odd": """
        count = 0
        for num in $a:
            if num % 2 != 0:
                count += 1
        return count
    """,
    "any_above": "any(num > $k for num in $a)",
    "sum_positive": """
        total = 0
        for num in $a:
            if num > 0:
                total += num
        return total
    """,
    "sum_even": """
        total = 0
        for num in $a:
            if num % 2 == 0:
                total += num
        return total
    """,
    "total_characters": """
        total = 0
        for word in $a:
            total += len(word)
        return total
    """,
    "replace_negative": """
        result = []
        for num in $a:
            if num < 0:
                result.append($k)
            else:
                result.append(num)
        return result
    """,
    "row_sums": """
        result = []
        for row in $a:
            result.append(sum(row))
        return result
    """,
    "add_pairwise": """
        result = []
        for i in range(len($a)):
            result.append($a[i] + $b[i])
        return result
    """,
    "count_matches": """
        count = 0
        for i in range(len($a)):
            if $a[i] == $b[i]:
                count += 1
        return count
    """,
    "running_total": """
        total = 0
        result = []
        for num in $a:
            total += num
            result.append(total)
        return result
    """,
    "steps_between": """
        result = []
        for i in range(1, len($a)):
            result.append($a[i] - $a[i - 1])
        return result
    """,
    "scale_values": """
        result = {}
        for key, value in $a.items():
            result[key] = value * $k
        return result
    """,
    "invert": """
        result = {}
        for key, value in $a.items():
            result[value] = key
        return result
    """,
    "word_to_length": """
        result = {}
        for word in $a:
            result[word] = len(word)
        return result
    """,
    "without_key": """
        result = {}
        for other, value in $a.items():
            if other != $b:
                result[other] = value
        return result
    """,
    "keys_above": """
        result = []
        for key, value in $a.items():
            if value > $k:
                result.append(key)
        return sorted(result)
    """,
    "tally": """
        counts = {}
        for word in $a:
            counts[word] = counts.get(word, 0) + 1
        return counts
    """,
    "total_by_key": """
        totals = {}
        for key, value in $a:
            totals[key] = totals.get(key, 0) + value
        return totals
    """,
    "group_by_initial": """
        groups = {}
        for word in $a:
            if word[0] not in groups:
                groups[word[0]] = []
            groups[word[0]].append(word)
        return groups
    """,
    "first_field": """
        parts = $a.split($k)
        return parts[0]
    """,
    "parse_numbers": """
        parts = $a.split()
        return [int(part) for part in parts]
    """,
    "extension": """
        parts = $a.split('.')
        return parts[-1]
    """,
    "sum_fields": """
        total = 0
        for part in $a.split($k):
            total += int(part)
        return total
    """,
    "clock_minutes": """
        hours, minutes = $a.split(':')
        return int(hours) * 60 + int(minutes)
    """,
    "calculate": """
        left, sign, right = $a.split()
        if sign == '+':
            return int(left) + int(right)
        elif sign == '-':
            return int(left) - int(right)
        else:
            return int(left) * int(right)
    """,
    "expand_span": """
        start, end = $a.split('-')
        return list(range(int(start), int(end) + 1))
    """,
    "is_prime": """
        if $a < 2:
            return False
        for i in range(2, $a):
            if $a % i == 0:
                return False
        return True
    """,
    "fibonacci": """
        a, b = 0, 1
        for _ in range($a):
            a, b = b, a + b
        return a
    """,
    "collatz": """
        steps = 0
        while $a != 1:
            if $a % 2 == 0:
                $a = $a // 2
            else:
                $a = 3 * $a + 1
            steps += 1
        return steps
    """,
    "balanced": """
        depth = 0
        for char in $a:
            if char == '(':
                depth += 1
            else:
                depth -= 1
            if depth < 0:
                return False
        return depth == 0
    """,
    "best_slice": """
        best = $a[0]
        current = 0
        for num in $a:
            current = max(num, current + num)
            best = max(best, current)
        return best
    """,
    "common_prefix": """
        result = ''
        for i in range(min(len($a), len($b))):
            if $a[i] != $b[i]:
                break
            result += $a[i]
        return result
    """,
    "first_unique": """
        for char in $a:
            if $a.count(char) == 1:
                return char
        return None
    """,
}
