//! Works out what a small x86-64 function returns, by emulating its instructions.
//!
//! This lets the profiler ask a question of a program's file, such as which name belongs to a number,
//! without running any of its code. Only the integer instructions that compilers emit for simple
//! `switch` statements and getters are supported. Any other instruction, or a write outside the
//! emulated stack, ends the emulation with no result.

use std::collections::HashMap;

use iced_x86::{ConditionCode, Decoder, Instruction, Mnemonic, OpKind, Register};

/// The most instructions that one call may execute. This limit also ends infinite loops.
const MAX_STEPS: usize = 300;
/// The address at which the emulated stack starts, far from where any program is loaded.
const STACK_TOP: u64 = 1 << 46;
/// The size, in bytes, of the emulated stack, which is the only writable memory.
const STACK_BYTES: u64 = 4096;
/// The made-up return address of the outermost call. Emulation ends when the function returns to it.
const FINAL_RETURN_ADDRESS: u64 = u64::MAX;

/// The read-only memory of the program whose function is emulated.
pub trait Memory {
    /// Returns the bytes from an address to the end of its segment.
    fn bytes(&self, address: u64) -> Option<&[u8]>;
    /// Returns the 8-byte word at an address if its value in memory differs from what
    /// [`Self::bytes`] reads from the file, as a relocated pointer's does.
    fn word(&self, address: u64) -> Option<u64>;
}

/// The state of the emulated CPU.
struct Cpu<'a, M> {
    memory: &'a M,
    registers: [u64; 16],
    /// The values that have been written to the emulated stack, by address.
    stack: HashMap<u64, u64>,
    /// The emulated CPU's condition flags, represented by the two numbers whose comparison would set them.
    /// Both are shifted left until their sign is in bit 63. `None` means that the flags are unknown.
    compared: Option<(u64, u64)>,
}

/// Emulates a call to the function at the address `function`, with one integer argument. Returns the
/// integer that the function returns, or `None` if it cannot be emulated.
pub fn call(memory: &impl Memory, function: u64, argument: u64) -> Option<u64> {
    let mut cpu = Cpu { memory, registers: [0; 16], stack: HashMap::new(), compared: None };
    cpu.set(Register::RDI, argument)?;
    cpu.set(Register::RSP, STACK_TOP)?;
    cpu.push(FINAL_RETURN_ADDRESS)?;
    let mut ip = function;
    for _ in 0..MAX_STEPS {
        ip = cpu.step(&Decoder::with_ip(64, memory.bytes(ip)?, ip, 0).decode())?;
        if ip == FINAL_RETURN_ADDRESS {
            return cpu.get(Register::RAX);
        }
    }
    None
}

/// Keeps only the low `bytes` bytes of a value.
fn truncated(value: u64, bytes: usize) -> u64 {
    value & u64::MAX.unbounded_shr(64_u32.saturating_sub(8 * bytes as u32))
}

/// Shifts a value that is `bytes` bytes wide to the left, so that its sign is in bit 63.
fn left_aligned(value: u64, bytes: usize) -> u64 {
    value.unbounded_shl(64_u32.saturating_sub(8 * bytes as u32))
}

/// Returns the number of the 64-bit general-purpose register that contains `register`. The high-byte
/// registers, such as `ah`, are not supported.
fn register_index(register: Register) -> Option<usize> {
    let is_high_byte = (Register::AH..=Register::BH).contains(&register);
    (register.is_gpr() && !is_high_byte).then(|| register.full_register().number())
}

impl<M: Memory> Cpu<'_, M> {
    fn get(&self, register: Register) -> Option<u64> {
        Some(truncated(self.registers[register_index(register)?], register.size()))
    }

    fn set(&mut self, register: Register, value: u64) -> Option<()> {
        let (whole, size) = (&mut self.registers[register_index(register)?], register.size());
        // A write of 32 bits clears the upper half of a register, but a narrower write keeps the rest.
        let kept = if size < 4 { *whole & !truncated(u64::MAX, size) } else { 0 };
        *whole = kept | truncated(value, size);
        Some(())
    }

    fn load(&self, address: u64, size: usize) -> Option<u64> {
        let stored = || {
            Some(
                self.memory
                    .bytes(address)?
                    .get(..size)?
                    .iter()
                    .rfold(0, |word: u64, &byte| word << 8 | u64::from(byte)),
            )
        };
        Some(truncated(
            self.stack.get(&address).copied().or(self.memory.word(address)).or_else(stored)?,
            size,
        ))
    }

    fn store(&mut self, address: u64, value: u64) -> Option<()> {
        (STACK_TOP.wrapping_sub(address) < STACK_BYTES)
            .then(|| _ = self.stack.insert(address, value))
    }

    fn push(&mut self, value: u64) -> Option<()> {
        let top = self.get(Register::RSP)?.wrapping_sub(8);
        self.store(top, value).and(self.set(Register::RSP, top))
    }

    fn pop(&mut self) -> Option<u64> {
        let top = self.get(Register::RSP)?;
        self.set(Register::RSP, top.wrapping_add(8)).and(self.stack.get(&top).copied())
    }

    fn address(&self, instruction: &Instruction, operand: u32) -> Option<u64> {
        instruction.virtual_address(operand, 0, |register, _, _| match register {
            Register::DS | Register::SS | Register::CS | Register::ES => Some(0),
            _ => self.get(register),
        })
    }

    fn size(instruction: &Instruction, operand: u32) -> usize {
        match instruction.op_kind(operand) {
            OpKind::Register => instruction.op_register(operand).size(),
            _ => instruction.memory_size().size(),
        }
    }

    fn read(&self, instruction: &Instruction, operand: u32) -> Option<u64> {
        match instruction.op_kind(operand) {
            OpKind::Register => self.get(instruction.op_register(operand)),
            // A read through `fs` fetches the stack protector's canary. Any value will do, because the
            // canary is only compared with its own copy.
            OpKind::Memory if instruction.memory_segment() == Register::FS => Some(0),
            OpKind::Memory => {
                self.load(self.address(instruction, operand)?, Self::size(instruction, operand))
            }
            OpKind::NearBranch64 => Some(instruction.near_branch64()),
            _ => instruction.try_immediate(operand).ok(),
        }
    }

    fn write(&mut self, instruction: &Instruction, value: u64) -> Option<()> {
        match instruction.op0_kind() {
            OpKind::Register => self.set(instruction.op0_register(), value),
            _ => self.store(self.address(instruction, 0)?, value),
        }
    }

    fn condition_holds(&self, condition: ConditionCode) -> Option<bool> {
        let (left, right) = self.compared?;
        let (unsigned, signed) = (left.cmp(&right), (left as i64).cmp(&(right as i64)));
        Some(match condition {
            ConditionCode::e => unsigned.is_eq(),
            ConditionCode::ne => unsigned.is_ne(),
            ConditionCode::b => unsigned.is_lt(),
            ConditionCode::be => unsigned.is_le(),
            ConditionCode::a => unsigned.is_gt(),
            ConditionCode::ae => unsigned.is_ge(),
            ConditionCode::l => signed.is_lt(),
            ConditionCode::le => signed.is_le(),
            ConditionCode::g => signed.is_gt(),
            ConditionCode::ge => signed.is_ge(),
            _ => return None,
        })
    }

    /// Executes one instruction, and returns the address of the next one to execute.
    fn step(&mut self, instruction: &Instruction) -> Option<u64> {
        use Mnemonic::*;
        let (next, mnemonic) = (instruction.next_ip(), instruction.mnemonic());
        let read = |operand| self.read(instruction, operand);
        match mnemonic {
            Nop | Endbr64 => {}
            Jmp => return read(0),
            Ret => return self.pop(),
            Call => return read(0).and_then(|target| self.push(next).map(|()| target)),
            Push => self.push(read(0)?)?,
            Pop => self.pop().and_then(|value| self.write(instruction, value))?,
            Leave => {
                self.set(Register::RSP, self.get(Register::RBP)?)?;
                self.pop().and_then(|value| self.set(Register::RBP, value))?;
            }
            Mov | Movzx => self.write(instruction, read(1)?)?,
            Movsx | Movsxd => {
                let size = Self::size(instruction, 1);
                self.write(
                    instruction,
                    (left_aligned(read(1)?, size) as i64).unbounded_shr(64 - 8 * size.min(8) as u32)
                        as u64,
                )?;
            }
            Cdqe => self.set(Register::RAX, self.get(Register::EAX)? as i32 as u64)?,
            Lea => self.write(instruction, self.address(instruction, 1)?)?,
            Cmp | Test | Add | Sub | And | Or | Xor | Shl | Shr | Inc | Dec => {
                self.compute(instruction)?
            }
            _ if instruction.is_jcc_short_or_near() => {
                return if self.condition_holds(instruction.condition_code())? {
                    read(0)
                } else {
                    Some(next)
                };
            }
            Cmove | Cmovne | Cmovb | Cmovbe | Cmova | Cmovae | Cmovl | Cmovle | Cmovg | Cmovge => {
                self.write(
                    instruction,
                    read(self.condition_holds(instruction.condition_code())?.into())?,
                )?;
            }
            _ => return None,
        }
        Some(next)
    }

    /// Executes an arithmetic, logic or comparison instruction.
    fn compute(&mut self, instruction: &Instruction) -> Option<()> {
        use Mnemonic::*;
        let (mnemonic, size, left) =
            (instruction.mnemonic(), Self::size(instruction, 0), self.read(instruction, 0)?);
        let right = if instruction.op_count() == 1 { 1 } else { self.read(instruction, 1)? };
        let result = match mnemonic {
            Cmp | Sub | Dec => left.wrapping_sub(right),
            Add | Inc => left.wrapping_add(right),
            Test | And => left & right,
            Or => left | right,
            Xor => left ^ right,
            Shl => left.wrapping_shl(right as u32),
            _ => left.wrapping_shr(right as u32),
        };
        // The CPU flags that additions, decrements and shifts set are not modelled. They become
        // unknown, so a jump that depends on them ends the emulation with no result.
        self.compared = match mnemonic {
            Cmp | Sub => Some((left_aligned(left, size), left_aligned(right, size))),
            Test | And | Or | Xor => Some((left_aligned(result, size), 0)),
            _ => None,
        };
        if matches!(mnemonic, Cmp | Test) { Some(()) } else { self.write(instruction, result) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    impl Memory for Vec<u8> {
        fn bytes(&self, address: u64) -> Option<&[u8]> {
            self.get(address as usize..)
        }

        fn word(&self, _: u64) -> Option<u64> {
            None
        }
    }

    #[test]
    fn a_loop_a_syscall_and_a_write_to_a_variable_give_no_answer() {
        for code in [vec![0xeb, 0xfe], vec![0x0f, 0x05, 0xc3], vec![0x89, 0x07, 0xc3]] {
            assert_eq!(call(&code, 0, 0), None, "{code:x?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn signed_and_unsigned_comparisons_are_the_processors(number: i32) {
            // The function is: xor eax, eax; mov edx, 1; cmp edi, 5; cmovCC eax, edx; ret
            let code = |condition| vec![0x31, 0xc0, 0xba, 1, 0, 0, 0, 0x83, 0xff, 5, 0x0f, condition, 0xc2, 0xc3];
            let answers = [0x4c, 0x42].map(|condition| call(&code(condition), 0, number as u32 as u64));
            prop_assert_eq!(answers, [number < 5, (number as u32) < 5].map(|is_less| Some(is_less.into())));
        }

        #[test]
        fn any_bytes_give_the_same_result_twice_and_no_panic(code in vec(any::<u8>(), 0..40), argument: u64) {
            prop_assert_eq!(call(&code, 0, argument), call(&code, 0, argument));
        }
    }
}
